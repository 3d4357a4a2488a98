#pragma once

#include <cstdint>

#include "formats/slicing.hpp"
#include "headrace/location.hpp"

namespace headrace::safetensors {

/// A part of the array at `offset` of a file.
struct StoredPart {
  const Location& location;
  std::uint64_t offset;
  const formats::SlicePlan& plan;
};

/// Compares two parts of equal size in a bounded amount of host memory, and stops reading soon
/// after the first difference.
bool have_same_bytes(const StoredPart& one, const StoredPart& other);

}  // namespace headrace::safetensors
