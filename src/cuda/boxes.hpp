#pragma once

#include <cstddef>
#include <span>

#include "cuda/driver.hpp"
#include "cuda/kernels/move_boxes.hpp"
#include "headrace/context.hpp"

namespace headrace::cuda {

/// Copies the boxes to `table`, which has `sizeof(Box)` bytes for each. Never calls CUDA.
void write_box_table(std::span<const Box> boxes, std::byte* table);

/// The blocks to launch. The table need not have been written yet.
std::size_t count_blocks(std::span<const Box> boxes);

/// Queues the kernel over `count` boxes, from the slot to the device or, with `gather`, back.
/// `table`, which is aligned for a Box, and `slot` are device addresses of pinned memory. The
/// context is current, and `has_scatter_kernel` has said yes.
void launch_boxes(Context context, CUstream stream, CUdeviceptr table, std::size_t count,
                  std::size_t blocks, CUdeviceptr slot, bool gather);

}  // namespace headrace::cuda
