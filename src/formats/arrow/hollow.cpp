#include "formats/arrow/hollow.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "base/bytes.hpp"
#include "base/failure.hpp"

namespace headrace::columnar {

Span make_hollow(std::size_t size) {
  void* data = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (data == MAP_FAILED) base::fail<OutOfMemory>("cannot reserve {} bytes of addresses", size);
  const std::shared_ptr<void> owner(data, [size](void* own) { munmap(own, size); });
  madvise(data, size, MADV_NOHUGEPAGE);
  return {data, size, owner};
}

void forget(const Span& hollow) {
  const std::uint64_t address = base::address_of(hollow.data());
  const std::uint64_t start = base::align_up(address, base::page_size());
  const std::uint64_t end = base::align_down(address + hollow.size(), base::page_size());
  if (start < end) madvise(base::pointer_to(start), end - start, MADV_DONTNEED);
}

bool touched(const Span& hollow) {
  std::vector<unsigned char> pages(base::align_up(hollow.size(), base::page_size()) /
                                   base::page_size());
  return mincore(hollow.data(), hollow.size(), pages.data()) != 0 ||
         std::any_of(pages.begin(), pages.end(), [](unsigned char page) { return page % 2 != 0; });
}

}  // namespace headrace::columnar
