#pragma once

#include "formats/move.hpp"
#include "headrace/location.hpp"

namespace headrace::tensors {

/// A move from a file into row-major memory with no gaps.
struct StoredPart {
  const Location& location;
  formats::Move move;
};

/// Compares what two parts of equal size would put into memory. It takes a bounded amount of host
/// memory, and stops reading soon after the first difference.
bool have_same_bytes(const StoredPart& one, const StoredPart& other);

}  // namespace headrace::tensors
