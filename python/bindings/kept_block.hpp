#pragma once

#include <cstddef>
#include <cstdint>

#include "convert.hpp"

namespace headrace::python {

struct BlockClaim;
struct StorageFields;

/// Keeps the block of memory that a torch storage has now from being freed, whoever resizes or
/// shares the storage. That goes on unhindered. Make and drop it with the GIL held.
class KeptBlock {
 public:
  KeptBlock() = default;
  /// Keeps nothing if the storage does not own a block, or has a layout that is not known here. One
  /// in shared memory refuses to be resized instead.
  explicit KeptBlock(nb::handle storage);
  KeptBlock(KeptBlock&& other) noexcept;
  KeptBlock& operator=(KeptBlock&& other) noexcept;
  ~KeptBlock();

  /// Whether the block starts at `start`, and is kept. Needs no GIL.
  bool keeps(std::uintptr_t start) const noexcept;
  /// Whether the storage has another block now, and so misses what is written to this one. An
  /// emptied storage misses nothing. Needs no GIL.
  bool is_replaced() const noexcept;

 private:
  nb::object storage_;
  StorageFields* fields_ = nullptr;
  BlockClaim* claim_ = nullptr;
};

}  // namespace headrace::python
