#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "base/bytes.hpp"

namespace headrace::base {

/// At least `size` bytes on huge pages, with any contents.
void* allocate_large(std::size_t size);
void free_large(void* data, std::size_t size) noexcept;

/// Puts large arrays on huge pages. For a batch of many small pieces, faulting in its lists page by
/// page would take longer than moving the pieces.
template <class T>
struct LargeAllocator {
  using value_type = T;

  LargeAllocator() = default;
  template <class Other>
  explicit LargeAllocator(const LargeAllocator<Other>& /*other*/) noexcept {}

  T* allocate(std::size_t count) {
    if (!is_large(count)) return std::allocator<T>().allocate(count);
    return static_cast<T*>(allocate_large(count * sizeof(T)));
  }

  void deallocate(T* data, std::size_t count) noexcept {
    if (!is_large(count)) return std::allocator<T>().deallocate(data, count);
    free_large(data, count * sizeof(T));
  }

  friend bool operator==(LargeAllocator, LargeAllocator) = default;

 private:
  static bool is_large(std::size_t count) { return count * sizeof(T) >= 256 * KiB; }
};

template <class T>
using LargeVector = std::vector<T, LargeAllocator<T>>;

}  // namespace headrace::base
