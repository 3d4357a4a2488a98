#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "headrace/future.hpp"
#include "headrace/stream.hpp"
#include "report.hpp"

namespace headrace::python {

/// Python's Future. All its spans must have owners, so that dropping it never waits. Make and drop
/// it with the GIL held.
class WatchedFuture {
 public:
  /// Keeps `stream` until it is dropped and the transfer has finished.
  explicit WatchedFuture(Future future, std::optional<Stream> stream = {});
  WatchedFuture(WatchedFuture&&) noexcept = default;
  /// Warns of a failure that nobody has seen, now or when it happens.
  ~WatchedFuture();

  const Future* operator->() const noexcept { return future_.get(); }
  const std::shared_ptr<const Future>& shared() const noexcept { return future_; }

  std::uint64_t result(std::optional<Future::Seconds> timeout) const;
  ReportView report() const;

 private:
  std::shared_ptr<const Future> future_;
  std::optional<Stream> kept_;
};

/// Python's StreamFuture. The library's own would synchronise the stream when it is dropped.
class WatchedStreamFuture : public WatchedFuture {
 public:
  /// `stream` must know its context.
  WatchedStreamFuture(Future future, const Stream& stream)
      : WatchedFuture(std::move(future), stream), stream_(stream) {}

  std::uint64_t check_bytes_done();

 private:
  Stream stream_;
};

/// Warns of the failures that nobody has seen among the futures that are still alive, as a process
/// that ends may never drop them.
void warn_of_unseen_failures();

}  // namespace headrace::python
