#pragma once

#include <cstdint>

#include "engine/arrays/strided_overlap.hpp"
#include "headrace/placement.hpp"
#include "headrace/span.hpp"
#include "storage/backend.hpp"

/// What a caller's description of an array must satisfy. These throw InvalidArgument with the cause
/// alone.
namespace headrace::engine {

inline bool casts(const Transform& transform) {
  return transform.cast && transform.cast->in_file != transform.cast->in_memory;
}
bool is_empty(const Placement& placement, const Transform& transform);

/// That the figures agree with each other, and lie within the largest possible file.
void check_array(const Placement& placement, const Transform& transform);

/// Then, that the array can move this way, to or from `span`. Gives the memory that it uses.
Footprint checked_footprint(const Placement& placement, const Transform& transform,
                            storage::Direction direction, const Span& span);

/// From its first byte to its last. It is not empty.
storage::Bounds bounds_of(const Footprint& footprint);

}  // namespace headrace::engine
