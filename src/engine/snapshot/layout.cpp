#include "engine/snapshot/layout.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace headrace::engine {

SnapshotLayout::SnapshotLayout(std::span<const Span> sources, std::vector<std::size_t> numbers) {
  // A copy lies as far from such a boundary as its source, so that both move in whole words and its
  // elements stay aligned.
  constexpr std::uint64_t boundary = 256;
  // This does not depend on the address, so that the same state always needs the same block.
  const auto room = [](const Range& range) {
    return base::align_up(range.size, boundary) + boundary;
  };
  const auto address = [&](std::size_t number) { return base::address_of(sources[number].data()); };

  std::ranges::sort(numbers, {}, address);
  for (const std::size_t number : numbers) {
    const std::uint64_t start = address(number);
    // Ranges that only touch may be of two allocations, which no one copy can cross.
    if (ranges.empty() || start >= ranges.back().address + ranges.back().size) {
      if (!ranges.empty()) size += room(ranges.back());
      ranges.push_back({.address = start, .offset = size + (start % boundary)});
    }
    Range& range = ranges.back();
    range.size = std::max(range.size, start - range.address + sources[number].size());
    members.push_back({number, range.offset + (start - range.address)});
  }
  if (!ranges.empty()) size += room(ranges.back());
}

}  // namespace headrace::engine
