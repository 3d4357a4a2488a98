#pragma once

#include <cstdint>
#include <optional>

#include "convert.hpp"
#include "headrace/buffer.hpp"
#include "headrace/span.hpp"
#include "ordering.hpp"

// Finding the memory of a Python object, without copying it.
namespace headrace::python {

HEADRACE_PARAMETER(MemoryArg, "object");

/// Keeps an object's memory where it is. Drop it with the GIL held.
class Hold {
 public:
  Hold() = default;
  explicit Hold(nb::handle object) noexcept;
  /// Calls `release(resource)` when it ends.
  Hold(void* resource, void (*release)(void*)) noexcept : resource_(resource), release_(release) {}
  Hold(Hold&& other) noexcept;
  Hold& operator=(Hold&& other) noexcept;
  ~Hold();

 private:
  void* resource_ = nullptr;
  void (*release_)(void*) = nullptr;
};

/// How the bytes form an array.
struct Layout {
  Shape shape;
  std::optional<DType> dtype;  ///< None for elements that a Buffer cannot describe.
  bool row_major = true;
  Shape strides = {};  ///< In elements, for an array that `Request::any_strides` let through.
};

enum class Use : std::uint8_t { source, destination };

struct Request {
  Use use = Use::source;
  Ordering* ordering = nullptr;  ///< Receives the producer's stream, unless null.
  Layout* layout = nullptr;      ///< Filled in, unless null.
  /// Whether to take an array that is not row-major, leaving its strides to be judged by the
  /// caller. The span then reaches from its first element to its last. Needs `layout`.
  bool any_strides = false;
  /// Set for a column-major array, unless null. It costs far less than a `layout`.
  bool* column_major = nullptr;
};

/// The block of a torch storage. A tensor can be given another storage, and a storage another
/// block.
class TorchBlock {
 public:
  /// Borrows `storage`.
  explicit TorchBlock(nb::handle storage);

  nb::handle storage() const noexcept { return storage_; }
  bool covers(const Span& span) const noexcept;
  bool operator==(const TorchBlock& other) const noexcept {
    return storage_.is(other.storage_) && start_ == other.start_ && size_ == other.size_;
  }

 private:
  nb::handle storage_;
  std::uintptr_t start_;
  std::size_t size_;
};

struct Memory {
  /// Has no owner: it is good for as long as `hold` lives.
  Span span;
  Hold hold;
  /// Whether the stream to wait for is this array's own, and not one that it shares with all arrays
  /// of its type on its device.
  bool own_stream = false;
  /// Where a torch tensor's memory lay when it was taken. `hold` keeps its storage.
  std::optional<TorchBlock> block = {};

  /// The span, now owning the hold.
  Span owned() &&;
};

/// Throws unless the memory is contiguous and, for a destination, writable.
Memory take_memory(nb::handle object, const Request& request);

}  // namespace headrace::python
