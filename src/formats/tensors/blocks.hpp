#pragma once

#include <span>
#include <vector>

#include "headrace/tensors.hpp"

namespace headrace::tensors {

/// Allocates a load's tensors, each by itself unless that would waste too much.
///
/// The driver rounds a large allocation up to 2 MiB, which over a checkpoint can come to hundreds.
/// Then, and only then, a few neighbours share a block, which is freed with the last of them.
class Blocks {
 public:
  /// `kept_together` are all the tensors of the load, or none if they will be dropped one by one.
  Blocks(const LoadOptions& options, std::span<const TensorInfo> kept_together);

  std::vector<Buffer> allocate(std::span<const TensorInfo> tensors) const;

 private:
  Place device_;
  Allocator* allocator_;
  /// The share of a block that may be lost to rounding. At 1, every tensor has its own.
  double tolerance_ = 1;
};

}  // namespace headrace::tensors
