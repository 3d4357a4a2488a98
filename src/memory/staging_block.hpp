#pragma once

#include <cstddef>
#include <optional>

#include "base/mapping.hpp"
#include "cuda/driver.hpp"
#include "cuda/pin.hpp"

namespace headrace::memory {

/// Staging memory as a task sees it.
struct SlotView {
  std::byte* host = nullptr;
  CUdeviceptr device = 0;  ///< 0 if it is not pinned, and so out of a kernel's reach.
  std::size_t size = 0;

  SlotView part(std::size_t offset, std::size_t length) const {
    return {host + offset, device != 0 ? device + offset : 0, length};
  }
};

/// Host memory for staging, which is pinned only once a GPU needs it. Registering huge pages takes
/// half the time of the driver's own allocation, and host-only work never starts CUDA.
///
/// Destroying a pinned block waits for running kernels: leave that to the reaper.
class StagingBlock {
 public:
  /// A block that holds no file's bytes is not `counted` as staging.
  explicit StagingBlock(std::size_t size, bool counted = true);
  StagingBlock(const StagingBlock&) = delete;
  StagingBlock& operator=(const StagingBlock&) = delete;
  ~StagingBlock();

  std::byte* data() const noexcept { return mapping_.data(); }

  /// Pins the block if need be. If the driver refuses, copies still work, but more slowly.
  SlotView pin_for(Context context);

 private:
  base::Mapping mapping_;
  std::size_t counted_bytes_;
  cuda::Pin pin_;
  std::optional<Context> last_user_;
  CUdeviceptr device_address_ = 0;
};

}  // namespace headrace::memory
