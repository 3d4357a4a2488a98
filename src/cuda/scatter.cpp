#include "cuda/scatter.hpp"

#include <array>

#include "base/counters.hpp"
#include "base/logging.hpp"
#include "cuda/context_state.hpp"
#include "headrace/error.hpp"

namespace headrace::cuda {
namespace {

constexpr const char* ptx =
#include "kernels_ptx.inc"
    ;

constexpr unsigned threads_per_segment = 256;

Kernels load(Context context) {
  try {
    const Current current(context);
    CUmodule module = nullptr;
    Kernels kernels;
    check(current->ModuleLoadData(&module, ptx), "load the scatter kernel");
    check(current->ModuleGetFunction(&kernels.move_segments, module, "headrace_move_segments"),
          "find the scatter kernel");
    check(current->ModuleGetFunction(&kernels.move_boxes, module, "headrace_move_boxes"),
          "find the kernel that converts arrays");
    return kernels;
  } catch (const Error& error) {
    base::log(LogLevel::warning, "{}; small pieces will be copied one by one", error.what());
    return {};
  }
}

}  // namespace

bool has_scatter_kernel(Context context) {
  auto& state = detail::ContextState::of(context);
  std::call_once(state.kernels_loaded, [&] { state.kernels = load(context); });
  return state.kernels.move_segments != nullptr;
}

void launch_scatter(Context context, CUstream stream, CUdeviceptr table, std::size_t count,
                    CUdeviceptr slot, bool gather) {
  unsigned direction = gather ? 1 : 0;
  std::array<void*, 3> arguments = {&table, &slot, &direction};
  check(driver().LaunchKernel(detail::ContextState::of(context).kernels.move_segments,
                              static_cast<unsigned>(count), 1, 1, threads_per_segment, 1, 1, 0,
                              stream, arguments.data(), nullptr),
        "launch the scatter kernel");
  ++base::counters().kernel_launches;
}

}  // namespace headrace::cuda
