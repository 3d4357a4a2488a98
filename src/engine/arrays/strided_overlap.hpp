#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "headrace/buffer.hpp"

namespace headrace::engine {

/// The bytes of a strided array. `address` is that of the element whose indices are all 0, and
/// strides are bytes of any sign.
struct Footprint {
  std::uint64_t address = 0;
  std::uint64_t element_size = 1;
  Shape shape = {};
  Shape strides = {};
};

/// Whether two of its elements share a byte. The answer is exact.
bool overlaps_itself(const Footprint& footprint);

/// The indices, ascending, of some two footprints that share a byte. The answer is exact. Whether a
/// footprint overlaps itself makes no difference.
std::optional<std::pair<std::size_t, std::size_t>> find_overlap(
    std::span<const Footprint> footprints);

}  // namespace headrace::engine
