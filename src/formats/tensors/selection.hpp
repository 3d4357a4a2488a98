#pragma once

#include <cstdint>
#include <vector>

#include "formats/tensors/catalog.hpp"

namespace headrace::tensors {

/// A tensor that is loaded into new memory, as sliced and cast, and its move.
struct Selected {
  TensorInfo part;
  Move move;

  /// Whether both give the same tensor.
  bool operator==(const Selected& other) const;
};

/// Several of them. The parts lie together, as a factory takes them.
struct Selection {
  std::vector<TensorInfo> parts;
  std::vector<Move> moves;
  std::uint64_t file_bytes = 0;
  std::uint64_t nbytes = 0;  ///< In memory, as is `largest`.
  std::uint64_t largest = 0;

  void add(Selected tensor);
};

/// These throw InvalidArgument for a name, a slice or a type that does not suit the checkpoint.
Selected select(const Catalog& catalog, const Entry& entry, const Slices& slices,
                const DTypes& dtype);
Selection select(const Catalog& catalog, const LoadOptions& options);
const Entry& require_entry(const Catalog& catalog, const std::string& name);

}  // namespace headrace::tensors
