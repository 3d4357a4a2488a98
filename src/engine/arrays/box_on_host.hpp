#pragma once

#include <cstddef>
#include <optional>

#include "cuda/kernels/move_boxes.hpp"
#include "headrace/dtype.hpp"

namespace headrace::engine {

/// Does for host memory what the kernel does: moves the box's elements from the slot to its address
/// or, with `gather`, back. It reads nothing but the elements.
void move_box(const cuda::Box& box, std::byte* slot, bool gather);

/// Nothing for a type that takes part in no cast.
std::optional<cuda::Scalar> scalar_of(DType dtype) noexcept;

}  // namespace headrace::engine
