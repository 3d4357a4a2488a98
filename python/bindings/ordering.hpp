#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "convert.hpp"
#include "headrace/after.hpp"

namespace headrace::python {

HEADRACE_PARAMETER(AfterArg, "object");
HEADRACE_PARAMETER(StreamArg, "object");
/// `stream=None`. An overload that takes it lets type checkers tell the two kinds of future apart.
using NoStream = std::nullptr_t;

/// A Headrace, torch or CuPy stream, anything with `__cuda_stream__`, or a handle. The result keeps
/// the object alive.
Stream to_stream(nb::handle object);
/// Borrows a handle. `context` is that of the memory, which a default stream's handle stands for.
Stream to_stream(std::uintptr_t handle, Context context);
/// A Headrace, torch or CuPy event; none for one that was never recorded. CuPy's events do not tell
/// their context, and get `context`.
std::optional<Event> to_event(nb::handle object, std::optional<Context> context);

/// The work that one transfer waits for: the caller's `after`, or else what its producers say.
class Ordering {
 public:
  /// `after` must outlive this.
  explicit Ordering(nb::handle after) noexcept : given_(after) {}
  /// For a transfer that takes its place in `stream`, and so need not wait for that one.
  Ordering(nb::handle after, const Stream& stream) noexcept;

  /// Null if the caller gave `after`, so that no producer need be asked.
  Ordering* if_automatic() noexcept { return given_.is_none() ? this : nullptr; }

  void add_legacy_stream(Context context);
  void add_stream(std::uintptr_t handle, Context context);
  /// As `add_stream`, for pinned memory, which by default waits for nothing.
  void add_copying_stream(std::uintptr_t handle, Context context);
  /// The stream that a DLPack producer is to put behind its work. Call it without the GIL.
  std::uintptr_t add_consumer_stream(int device);

  /// Call it once. `context` is that of the memory, if it has one.
  const After& finish(std::optional<Context> context);

 private:
  void add_given(nb::handle item, std::optional<Context> context);

  nb::handle given_;
  std::optional<std::uintptr_t> own_stream_;  // Never 0, which DLPack forbids.
  After after_;
  std::vector<Context> legacy_;
  std::vector<std::pair<std::uintptr_t, Context>> copying_;
};

/// Makes later work on `consumer` wait for what is now queued on `producer`.
void order_behind(const Stream& consumer, const Stream& producer);

}  // namespace headrace::python
