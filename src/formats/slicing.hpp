#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "headrace/slice.hpp"

namespace headrace::formats {

/// As Python prints it: "(2, 3)", "(4,)".
std::string describe(const Shape& shape);

/// One slice for each dimension, and no ellipsis. Throws InvalidArgument.
Slices expand(const Slices& slices, std::size_t rank);

/// The arguments of `Batch::read_ranges`.
struct RangeList {
  std::vector<std::uint64_t> offsets;
  std::vector<std::uint64_t> sizes;
  std::vector<std::uint64_t> span_offsets;
};

/// The byte ranges that a part of a row-major array has in a file and in memory, with neighbours
/// joined. They are all of one size, and are listed on demand because there may be billions.
class SlicePlan {
 public:
  /// `strides` are those of the destination, in elements; empty if it is row-major with no gaps.
  /// The array's size in bits must fit in 64 bits. Throws InvalidArgument if the slices do not suit
  /// the shape or would split a byte, or if the strides are not those of rows with gaps.
  SlicePlan(const Shape& shape, std::uint64_t element_bits, const Slices& slices = {},
            const Shape& strides = {});

  /// Of the part.
  const Shape& shape() const noexcept { return shape_; }
  std::uint64_t nbytes() const noexcept { return count_ * range_bytes_; }
  /// The bytes from the destination's first to its last.
  std::uint64_t reach() const noexcept { return reach_; }
  std::uint64_t count() const noexcept { return count_; }

  /// `count` ranges from number `first` on, for an array that starts at `file_offset`.
  RangeList ranges(std::uint64_t file_offset, std::uint64_t first, std::uint64_t count) const;
  /// The ranges that hold `size` bytes of the part from its byte `from` on, with no `span_offsets`.
  RangeList excerpt(std::uint64_t file_offset, std::uint64_t from, std::uint64_t size) const;
  /// The size, up to `most`, of an excerpt whose list of ranges takes only a few megabytes.
  std::uint64_t excerpt_bytes(std::uint64_t most) const noexcept;

 private:
  /// Steps are bytes. The one in the file wraps around if it is negative.
  struct Loop {
    std::uint64_t count;
    std::uint64_t file_step;
    std::uint64_t memory_step;
  };

  Shape shape_;
  std::vector<Loop> loops_;  // Innermost first.
  std::uint64_t start_ = 0;
  std::uint64_t range_bytes_ = 0;
  std::uint64_t count_ = 0;
  std::uint64_t reach_ = 0;
};

}  // namespace headrace::formats
