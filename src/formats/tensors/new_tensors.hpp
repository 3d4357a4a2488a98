#pragma once

#include <span>
#include <vector>

#include "formats/tensors/blocks.hpp"
#include "formats/tensors/catalog.hpp"
#include "formats/transfers.hpp"

namespace headrace::tensors {

/// The memory of some tensors that are allocated together, and read by one batch.
struct NewTensors {
  /// From the options' factory, or else from `blocks`.
  NewTensors(std::span<const TensorInfo> parts, const LoadOptions& options, const Blocks& blocks);

  /// Starts the batch. The tensors must outlive it.
  void read(const Catalog& catalog, std::span<const TensorInfo> parts, std::span<const Move> moves,
            formats::Transfers& transfers) const;

  std::vector<Tensor> tensors;
  After after = After::ready();  ///< What their memory waits for.
};

/// A load's `after` is waited for once. Each batch would also wait for what was queued meanwhile.
void synchronize(const After& after);

}  // namespace headrace::tensors
