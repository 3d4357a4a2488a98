#pragma once

#include <cstdint>
#include <vector>

#include "formats/tensors/catalog.hpp"

namespace headrace::tensors {

/// The tensors that a call loads into new memory, as sliced and cast, and the move of each.
struct Selection {
  std::vector<TensorInfo> parts;
  std::vector<Move> moves;
  std::uint64_t file_bytes = 0;
  std::uint64_t nbytes = 0;  ///< In memory, as is `largest`.
  std::uint64_t largest = 0;
};

/// Throws InvalidArgument for a name, a slice or a type that does not suit the checkpoint.
Selection select(const Catalog& catalog, const LoadOptions& options);

}  // namespace headrace::tensors
