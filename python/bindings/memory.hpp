#pragma once

#include <cstdint>
#include <optional>

#include "convert.hpp"
#include "headrace/buffer.hpp"
#include "headrace/span.hpp"
#include "lender.hpp"
#include "ordering.hpp"
#include "torch_storage.hpp"

// Finding the memory of a Python object, without copying it.
namespace headrace::python {

HEADRACE_PARAMETER(MemoryArg, "object");

/// Keeps an object's memory where it is. Drop it with the GIL held.
class Hold {
 public:
  Hold() = default;
  explicit Hold(nb::handle object) noexcept;
  /// Calls `release(resource)` when it ends. The resource has one reference to `referent`, if any.
  Hold(void* resource, void (*release)(void*), PyObject* referent = nullptr) noexcept
      : resource_(resource), release_(release), referent_(referent) {}
  Hold(Hold&& other) noexcept;
  Hold& operator=(Hold&& other) noexcept;
  ~Hold();

  /// The object to show to the garbage collector, or null.
  PyObject* referent() const noexcept { return referent_; }

 private:
  void* resource_ = nullptr;
  void (*release_)(void*) = nullptr;
  PyObject* referent_ = nullptr;
};

/// How the bytes form an array.
struct Layout {
  Shape shape;
  std::optional<DType> dtype;  ///< None for elements that a Buffer cannot describe.
  bool row_major = true;
  /// For an array that `Request::any_strides` let through, as in `tensors::View`.
  Shape strides = {};
  bool strides_in_bytes = false;
  std::uint64_t offset = 0;
  std::uint64_t element_bits = 0;  ///< Known for such an array even without a `dtype`.
};

enum class Use : std::uint8_t { source, destination };

/// The orders in which an array's elements may lie, without gaps.
enum class Order : std::uint8_t { row_major, row_or_column_major, any };

/// How the caller will use the memory.
enum class Term : std::uint8_t {
  one_transfer,
  /// It waits for the transfer, and then calls `Memory::require_unmoved`. Small memory then needs
  /// no guard.
  one_call,
  /// It calls `note_write` itself, for each transfer.
  many_transfers,
};

struct Request {
  Use use = Use::source;
  Ordering* ordering = nullptr;  ///< Receives the producer's stream, unless null.
  /// Filled in, unless null. A caller that asks gets column-major arrays too, and must judge them.
  Layout* layout = nullptr;
  /// Whether to take an array that is not row-major, leaving its strides to be judged by the
  /// caller. The span then reaches from its lowest element to its highest. Needs `layout`.
  bool any_strides = false;
  Order order = Order::row_major;
  /// Set for an array that is not row-major, unless null. It costs far less than a `layout`.
  bool* permuted = nullptr;
  Term term = Term::one_transfer;
};

struct Memory {
  /// Has no owner: it is good for as long as `hold` lives, and so is its guard.
  Span span;
  Hold hold;
  /// Whether the stream to wait for is this array's own, and not one that it shares with all arrays
  /// of its type on its device.
  bool own_stream = false;
  Lender lender = {};
  /// Where a torch tensor's memory lay when it was taken. `hold` keeps its storage.
  std::optional<TorchBlock> block = {};
  /// These two stand in for the guard of a small torch tensor in one call.
  KeptBlock kept = {};
  Use use = Use::source;

  /// The span, now owning the hold.
  Span owned() &&;
  /// Throws InvalidArgument if torch has taken the memory away.
  void require_unmoved() const;
};

/// Throws unless the memory is row-major and unmasked and, for a destination, writable. A torch
/// tensor that is a destination has its version raised.
Memory take_memory(nb::handle object, const Request& request);

/// The array in an `InMemoryOrder`, and any other object itself.
nb::handle without_wrapper(nb::handle object);
/// Throws if the object is a masked array.
void refuse_mask(nb::handle object, const Request& request);
/// Throws for an array whose values would be permuted.
[[noreturn]] void refuse_order(const Request& request);

}  // namespace headrace::python
