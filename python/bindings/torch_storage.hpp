#pragma once

#include <cstddef>
#include <cstdint>

#include "convert.hpp"
#include "headrace/span.hpp"
#include "kept_block.hpp"
#include "tensor_handle.hpp"

// A torch tensor can be given another storage, and a storage another block of memory. No reference
// to either keeps the block.
namespace headrace::python {

/// Where a storage's memory lies at one moment.
class TorchBlock {
 public:
  /// Borrows `storage`.
  explicit TorchBlock(nb::handle storage);
  TorchBlock(nb::handle storage, std::uintptr_t start, std::size_t size) noexcept
      : storage_(storage), start_(start), size_(size) {}

  nb::handle storage() const noexcept { return storage_; }
  std::uintptr_t start() const noexcept { return start_; }
  std::size_t size() const noexcept { return size_; }
  bool covers(const Span& span) const noexcept;
  /// Whether the storage still has this block.
  bool is_current() const { return TorchBlock(storage_) == *this; }
  bool operator==(const TorchBlock& other) const noexcept {
    return storage_.is(other.storage_) && start_ == other.start_ && size_ == other.size_;
  }

 private:
  nb::handle storage_;
  std::uintptr_t start_;
  std::size_t size_;
};

/// Keeps a block for as long as a transfer, a batch or a view uses it, and notices what becomes of
/// its storage. Make and drop it with the GIL held.
class WatchedBlock {
 public:
  /// `tensor` lies in `block`.
  WatchedBlock(nb::handle tensor, const TorchBlock& block);

  /// A tensor in the storage, which nobody can give another one.
  nb::handle alias() const noexcept { return alias_; }
  std::uintptr_t start() const noexcept { return start_; }
  /// Throws InvalidArgument if the block is gone or, with `to_fill`, if the storage would miss what
  /// is written to it. Needs no GIL.
  void require(bool to_fill) const;

 private:
  KeptBlock kept_;
  std::uintptr_t start_;
  nb::object alias_;
  TensorHandle handle_;
  // What `handle_` said at first.
  std::int64_t storage_size_;
  std::uintptr_t address_;
};

/// Throws the InvalidArgument for a block that went during a transfer.
[[noreturn]] void refuse_moved_block();

/// Raises the version counters of a tuple of tensors, as an operation in place does.
void raise_versions(const nb::tuple& tensors);

}  // namespace headrace::python
