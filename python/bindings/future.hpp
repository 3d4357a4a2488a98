#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "headrace/future.hpp"
#include "headrace/stream.hpp"
#include "report.hpp"

namespace headrace::python {

/// Python's Future. All its spans must have owners, so that dropping it never waits.
class WatchedFuture {
 public:
  /// Keeps `stream` until it is dropped and the transfer has finished.
  explicit WatchedFuture(Future future, std::optional<Stream> stream = {})
      : future_(std::make_shared<const Future>(std::move(future))), kept_(std::move(stream)) {}
  WatchedFuture(WatchedFuture&&) noexcept = default;
  /// Warns of a failure that nobody has seen, now or when it happens.
  ~WatchedFuture();

  const Future* operator->() const noexcept { return future_.get(); }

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

}  // namespace headrace::python
