#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "convert.hpp"
#include "headrace/future.hpp"
#include "headrace/stream.hpp"
#include "report.hpp"

namespace headrace::python {

/// Python's Future. All its spans must have owners, so that dropping it never waits. Make and drop
/// it with the GIL held.
class WatchedFuture {
 public:
  /// Keeps the object `kept`, if any, until it is dropped and the transfer has finished.
  explicit WatchedFuture(Future future, nb::handle kept = {});
  WatchedFuture(WatchedFuture&&) noexcept = default;
  /// Warns of a failure that nobody has seen, now or when it happens.
  ~WatchedFuture();

  const Future* operator->() const noexcept { return future_.get(); }
  const std::shared_ptr<const Future>& shared() const noexcept { return future_; }

  std::uint64_t result(std::optional<Future::Seconds> timeout) const;
  ReportView report() const;
  /// Also true of the parent's, in a forked child.
  static bool has_ended(const Future& future) noexcept;
  /// Shows the garbage collector the kept object, once the transfer no longer needs it.
  int traverse(visitproc visit, void* arg) const noexcept;

 private:
  std::shared_ptr<const Future> future_;
  nb::object kept_;
};

/// Python's StreamFuture. The library's own would synchronise the stream when it is dropped.
class WatchedStreamFuture : public WatchedFuture {
 public:
  /// `stream` must know its context, and is that of the caller's object `given`.
  WatchedStreamFuture(Future future, const Stream& stream, nb::handle given)
      : WatchedFuture(std::move(future), given),
        stream_(Stream::wrap(stream.handle(), stream.context())) {}

  std::uint64_t check_bytes_done();

 private:
  Stream stream_;
};

/// Warns of the failures that nobody has seen among the futures that are still alive, as a process
/// that ends may never drop them.
void warn_of_unseen_failures();

}  // namespace headrace::python
