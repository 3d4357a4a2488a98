#pragma once

#include <atomic>
#include <mutex>
#include <span>

#include "base/fork.hpp"
#include "base/lazy.hpp"
#include "storage/local/direct_io.hpp"
#include "storage/local/handle.hpp"
#include "storage/local/read_openings.hpp"
#include "storage/local/write_locks.hpp"

namespace headrace::storage::local {

/// Moves the extents of a local file by the route that was chosen for them, on any number of
/// threads.
class ExtentIo {
 public:
  /// `route` is the one with which the file was opened.
  ExtentIo(const Handle& file, const WriteLocks& locks, Route route, bool writes)
      : file_(file), locks_(locks), route_(route), writes_(writes) {}
  ExtentIo(const ExtentIo&) = delete;
  ExtentIo& operator=(const ExtentIo&) = delete;
  ~ExtentIo() { long_writer_.destroy(); }

  /// With `may_reopen`, many reads through the page cache get an opening of their own.
  void move(const Access& access, bool may_reopen, base::RouteBytes& moved);

  const DirectIo& direct() { return direct_.get(file_, locks_, writes_); }
  const DirectIo* direct_if_opened() const { return direct_.peek(); }
  /// As in `ReadAhead`.
  void stop_reading_ahead() noexcept;
  void resume_reading_ahead() noexcept;

 private:
  void read_buffered(std::span<const Extent> extents, std::byte* base, bool cached,
                     bool may_reopen) const;
  void read_in_order(std::span<const Extent> extents, std::byte* base);
  void write_buffered(std::span<const Extent> extents, std::byte* base) const;
  void start_write_back(std::span<const Extent> extents) const;
  Route read(Route route, const Extent& extent, std::byte* base);
  void write(const Extent& extent, std::byte* base, base::RouteBytes& moved);
  template <class Call>
  Route try_direct(Call call);

  const Handle& file_;
  const WriteLocks& locks_;
  Route route_;
  bool writes_;
  ReadOpenings openings_{file_};
  base::Lazy<DirectIo> direct_;
  mutable base::PerProcess<std::timed_mutex> long_writer_;  // Only saves CPU, and guards nothing.
  std::atomic<int> exact_readers_ = 0;  // Those who have stopped the reading ahead.
};

}  // namespace headrace::storage::local
