#pragma once

#include <cstdint>
#include <span>

#include "convert.hpp"
#include "headrace/span.hpp"
#include "headrace/stream.hpp"
#include "ordering.hpp"
#include "torch_storage.hpp"

// What a framework must be asked and told when its memory is used behind its back.
namespace headrace::python {

/// The libraries that need more care, or allow more speed, than the protocols alone.
enum class Family : std::uint8_t { other, numpy, torch, cupy, jax };

/// The array that some memory is from. Whatever holds the memory keeps what this points to.
struct Lender {
  Family family = Family::other;
  MemoryKind kind = MemoryKind::pageable;
  nb::handle array = {};
  const WatchedBlock* block = nullptr;  ///< Of a torch tensor.

  /// Whether it is host memory that a framework's stream may be copying to or from.
  bool may_have_copies() const noexcept {
    return kind == MemoryKind::pinned && (family == Family::torch || family == Family::numpy);
  }
  /// Whether it is GPU memory that a pool will hand out again.
  bool is_pooled() const noexcept {
    return (kind == MemoryKind::device || kind == MemoryKind::managed) &&
           (block != nullptr || family == Family::cupy);
  }
};

/// Makes a transfer wait for the copies that the lender's framework has queued, if it may have any.
void follow_copies(const Lender& lender, Ordering& ordering);

/// Tells autograd that the memory changes.
void note_write(const Lender& lender);

/// Tells the pools that `stream` uses the memory. `given` is the caller's object for that stream.
/// Call it once the transfer is queued.
void note_stream(std::span<const Lender> lenders, nb::handle given, const Stream& stream);

/// Remembers an object that may own a stream, for when only its handle is given.
void remember_stream(nb::handle stream, bool is_new);

}  // namespace headrace::python
