#pragma once

#include <cstdint>
#include <vector>

#include "headrace/slice.hpp"

namespace headrace::formats {

/// The elements that slices take of a stored array. All figures count elements.
struct Part {
  Shape shape;
  std::int64_t first = 0;
  Shape strides = {};
  /// As in `Placement`.
  std::vector<std::uint64_t> rows = {};
};

/// Those of an array with no gaps, whose last index changes fastest, or else its first.
Shape dense_strides(const Shape& shape, bool fortran_order = false);

/// The array's size must not overflow. Throws InvalidArgument if the slices do not suit its shape.
Part take(const Shape& shape, const Shape& strides, const Slices& slices);

}  // namespace headrace::formats
