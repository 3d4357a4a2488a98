#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "convert.hpp"
#include "headrace/span.hpp"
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

/// Keeps a block when Python resizes or shares its storage, and notices when anything else takes it
/// away. Make and drop it with the GIL held.
class WatchedBlock : public std::enable_shared_from_this<WatchedBlock> {
 public:
  /// The numbers are those of `Fate` in _torch_storage.py.
  enum class Fate : std::uint8_t {
    in_place,
    discarded,  ///< Kept here, and the storage has been emptied.
    replaced,   ///< Kept here, and the storage has a copy.
    lost,
  };

  /// All who use a block share one. `tensor` lies in `block`.
  static std::shared_ptr<const WatchedBlock> of(nb::handle tensor, const TorchBlock& block);

  WatchedBlock(nb::handle tensor, const TorchBlock& block);
  WatchedBlock(const WatchedBlock&) = delete;
  WatchedBlock& operator=(const WatchedBlock&) = delete;
  ~WatchedBlock();

  /// A tensor in the storage, which nobody can give another one.
  nb::handle alias() const noexcept { return alias_; }
  /// Throws InvalidArgument if the block is gone or, with `to_fill`, if the storage would miss what
  /// is written to it. Needs no GIL.
  void require(bool to_fill) const;

  Fate fate() const noexcept { return fate_; }
  /// Call it before the storage changes. `keeper` owns the block from then on.
  void set_fate(Fate fate, nb::object keeper);

 private:
  bool has_its_extent() const noexcept;

  nb::object storage_;
  TorchBlock block_;
  nb::object alias_;
  TensorHandle handle_;
  // What `handle_` said at first.
  std::int64_t storage_size_;
  std::uintptr_t address_;
  nb::object keeper_;
  std::atomic<Fate> fate_ = Fate::in_place;
};

/// Throws the InvalidArgument for a block that went during a transfer.
[[noreturn]] void refuse_moved_block();

/// Raises the version counters of a tuple of tensors, as an operation in place does.
void raise_versions(const nb::tuple& tensors);

}  // namespace headrace::python
