#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "formats/slicing.hpp"
#include "headrace/placement.hpp"
#include "headrace/tensors.hpp"

namespace headrace::formats {

/// A tensor as its format lists it.
struct Entry : tensors::TensorInfo {
  Shape strides = {};  ///< In elements. Empty if it is row-major.
  std::vector<Transform::Swap> swaps = {};
  /// The bytes of an element that no DType describes. `dtype` is then uint8, on both sides,
  /// and new memory has a further axis for those bytes.
  std::optional<std::uint64_t> opaque_size = {};
  /// Whether new memory for it has the axes in reverse, which keeps a Fortran order.
  bool loads_transposed = false;

  /// Throws InvalidArgument if the slices do not suit it.
  Part part(const Slices& slices = {}) const;
};

/// One array's way between a file and memory, as a batch takes it.
struct Move {
  Placement placement;
  Transform transform = {};

  std::uint64_t count() const noexcept;
  std::uint64_t size_in_memory() const noexcept;  ///< Of an element.
  std::uint64_t file_bytes() const noexcept { return count() * transform.element_size; }
  std::uint64_t memory_bytes() const noexcept { return count() * size_in_memory(); }

  /// Throws InvalidArgument unless its side in memory lies within so many bytes.
  void require_within(std::uint64_t span_size) const;
  /// The axis whose halves lie furthest apart in the file. None for a single element.
  std::optional<std::size_t> slowest_axis() const;
  /// Cuts an axis that is longer than 1.
  std::array<Move, 2> halves(std::size_t axis) const;
};

/// `view` has the part's shape, and a type that the entry's can be cast to. Its span is not used.
/// If 4-bit elements have strides in bytes, the last one leads from a pair of them to the next.
/// Throws InvalidArgument if its strides are impossible, or if either side would split a byte.
Move plan_move(const Entry& entry, const Part& part, const tensors::View& view);

}  // namespace headrace::formats
