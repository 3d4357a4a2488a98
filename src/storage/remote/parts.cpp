#include "storage/remote/parts.hpp"

#include <algorithm>

namespace headrace::storage::remote {
namespace {

constexpr std::uint32_t most_parts = 10000;
constexpr std::uint32_t equal_parts = most_parts / 2;
constexpr std::uint32_t parts_per_doubling = 500;
constexpr std::uint64_t largest = 5 * GiB;

}  // namespace

Parts::Parts(std::uint64_t expected, bool all_equal)
    : first_size_(
          std::clamp(base::align_up(expected / equal_parts + 1, smallest), smallest, largest)),
      equal_parts_(all_equal ? most_parts : equal_parts) {}

Part Parts::around(std::uint64_t offset) const {
  std::uint64_t start = 0;
  std::uint64_t size = first_size_;
  std::uint32_t index = 0;
  for (std::uint32_t count = equal_parts_; index < most_parts; count = parts_per_doubling) {
    if (const std::uint64_t passed = (offset - start) / size; passed < count) {
      start += passed * size;
      return {index + static_cast<std::uint32_t>(passed), start, start + size};
    }
    start += count * size;
    index += count;
    size = std::min(2 * size, largest);
  }
  return {index, start, start};
}

std::uint64_t Parts::capacity() const { return around(base::max_file_size).start; }

}  // namespace headrace::storage::remote
