#pragma once

#include <cstddef>

#include "cuda/driver.hpp"
#include "headrace/context.hpp"

namespace headrace::cuda {

/// Loads this kernel and that for boxes once, and says whether the context has them. Loading waits
/// for every running kernel, so it is done at a context's first use and not when some later
/// transfer needs it.
bool has_scatter_kernel(Context context);

/// Queues the kernel over `count` segments, from the slot to the device or, with `gather`, back.
/// `table` and `slot` are device addresses of pinned memory, and the context is current.
void launch_scatter(Context context, CUstream stream, CUdeviceptr table, std::size_t count,
                    CUdeviceptr slot, bool gather);

}  // namespace headrace::cuda
