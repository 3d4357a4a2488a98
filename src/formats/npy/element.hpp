#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/npy/literal.hpp"
#include "headrace/npy.hpp"
#include "headrace/placement.hpp"

namespace headrace::npy {

/// NumPy's own limit.
inline constexpr std::size_t max_dimensions = 64;

/// The type of an array's elements, as a header's `descr` gives it.
struct Element {
  /// Throws InvalidArgument, also for a type that holds Python objects.
  static Element parse(const Literal& descr);
  /// Also throws for a type of less than a byte.
  static Element of(const Type& type);

  /// Whether any of it is not in this machine's byte order.
  bool foreign() const noexcept { return foreign_word != 0 || !foreign_fields.empty(); }
  /// What puts it into that order. An array of structures within it makes some for each.
  std::vector<Transform::Swap> swaps() const;

  /// For messages.
  std::string name() const { return dtype ? std::string(dtype->name()) : native_descr; }

  /// A literal in ASCII, with each type spelled as NumPy writes it. Empty if NumPy lacks it.
  std::string descr = {};
  /// The same in this machine's byte order.
  std::string native_descr = {};
  std::uint64_t size = 0;
  std::optional<DType> dtype = {};
  /// If it consists of numbers whose bytes must be reversed, the size of each.
  std::size_t foreign_word = 0;
  std::vector<Element> foreign_fields = {};
  /// As such a field: where it starts in the whole, and how many of it there are.
  std::uint64_t offset = 0;
  std::uint64_t repeats = 1;
};

/// Reads a tuple of lengths. Throws InvalidArgument.
Shape parse_shape(const Literal& shape);
/// Throws InvalidArgument for a negative length or an overflow, also if another length is zero.
std::uint64_t bytes_in(const Shape& shape, std::uint64_t element_size);

}  // namespace headrace::npy
