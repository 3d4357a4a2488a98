#include "base/large_vector.hpp"

#include <sys/mman.h>

#include <array>
#include <atomic>

#include "base/mapping.hpp"

namespace headrace::base {
namespace {

// Mapping, clearing and unmapping a page takes longer than filling it with a batch's pieces, and
// planning a batch has four such lists at a time.
constinit std::array<std::atomic<void*>, 4> spare_huge_pages = {};

}  // namespace

void* allocate_large(std::size_t size) {
  if (size <= huge_page_size) {
    for (std::atomic<void*>& spare : spare_huge_pages) {
      if (void* page = spare.exchange(nullptr)) return page;
    }
  }
  return Mapping::anonymous(align_up(size, huge_page_size)).release();
}

void free_large(void* data, std::size_t size) noexcept {
  if (size <= huge_page_size) {
    for (std::atomic<void*>& spare : spare_huge_pages) {
      if (void* none = nullptr; spare.compare_exchange_strong(none, data)) return;
    }
  }
  munmap(data, align_up(size, huge_page_size));
}

}  // namespace headrace::base
