#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "headrace/span.hpp"

namespace headrace::engine {

/// Where some of a snapshot's sources go in one block of memory.
struct SnapshotLayout {
  struct Range {
    std::uint64_t address = 0;
    std::uint64_t size = 0;
    std::uint64_t offset = 0;  ///< In the block.
  };
  struct Member {
    std::size_t number = 0;  ///< Among the sources.
    std::uint64_t offset = 0;
  };

  /// Takes the sources with these numbers, none of which is empty.
  SnapshotLayout(std::span<const Span> sources, std::vector<std::size_t> numbers);

  std::vector<Range> ranges;  ///< Apart, and ascending on both sides.
  std::vector<Member> members;
  std::uint64_t size = 0;
};

}  // namespace headrace::engine
