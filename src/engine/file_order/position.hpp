#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "engine/file_order/range_set.hpp"

namespace headrace::engine {

struct Request;
class Transfer;

/// The unfinished transfers of one File that can be written.
struct FileOrder {
  /// By whether they are in a stream, and then by whether they write.
  std::array<std::array<RangeSet, 2>, 2> ranges;

  /// The furthest end of the unfinished writes, or 0.
  std::uint64_t end_of_writes();
};

/// A transfer's place in the order of submission. The transfer may touch its files once it is due:
/// when no earlier one is left that shares a byte of a File with it, which either of them writes.
///
/// A position waits for one earlier transfer at a time, the latest in its way, and searches on when
/// that has left. So a chain of any length costs one search for each link. One lock guards all
/// positions, as a batch takes its place in several files at once. Nothing here calls CUDA.
class Position : public std::enable_shared_from_this<Position> {
 public:
  /// The last place. Null if the request names no File that has an order. `leave` must follow.
  /// `transfer` is null for one that is going into a stream.
  static std::shared_ptr<Position> take(const Request& request, std::weak_ptr<Transfer> transfer);

  bool due() const noexcept { return due_.load(std::memory_order_acquire); }
  /// Has `wake` called once, when it is due or `stop_waiting` is called. `wake` must not block or
  /// throw. Returns false, and keeps nothing, if either has happened.
  bool call_when_due(std::function<void()> wake);
  /// For a transfer that is cancelled.
  void stop_waiting() noexcept;
  /// Once the transfer has done with its local files. A second call does nothing.
  void leave() noexcept;
  /// Sets the transfer's flag and removes its ranges in one step, so that whoever sees it done no
  /// longer counts it in a file's size. `leave` must follow, for those that are waiting.
  void end(std::atomic<bool>& done) noexcept;

  /// The furthest end of the earlier writes in the way of what it reads from a target, or 0.
  std::uint64_t furthest_write(std::size_t target);

  /// From now on, the transfer comes to its end without another call into CUDA.
  void note_in_stream() noexcept;
  /// Whether that has been noted, or it has left.
  bool in_stream_or_gone() const noexcept { return in_stream_ || gone_; }
  /// An earlier transfer in its way of which that is not true, if there is any.
  std::shared_ptr<Position> earlier_outside_streams();
  /// Null unless it is an ordinary transfer that still exists.
  std::shared_ptr<Transfer> transfer() const noexcept { return transfer_.lock(); }

 private:
  struct Use {
    std::shared_ptr<FileOrder> file;
    std::size_t target = 0;
    bool writes = false;
    RangeSet::Member ranges = {};

    RangeSet& set(bool in_stream) const { return file->ranges[in_stream ? 1 : 0][writes ? 1 : 0]; }
  };
  /// How far a search has found nothing in the way. That lasts, as newcomers are all later.
  struct Cursor {
    std::size_t use = 0;
    std::size_t range = 0;
  };

  void collect(const Request& request);
  Position* find_earlier(Cursor& cursor, bool also_in_streams);
  std::vector<Use> remove_ranges() noexcept;
  void wait_for_next() noexcept;

  std::weak_ptr<Transfer> transfer_;
  std::vector<Use> uses_;
  std::uint64_t serial_ = 0;
  std::atomic<bool> due_ = false;
  std::atomic<bool> in_stream_ = false;
  std::atomic<bool> gone_ = false;
  bool stopped_ = false;
  Cursor cleared_;
  Cursor cleared_outside_streams_;
  std::vector<std::shared_ptr<Position>> waiters_;
  std::function<void()> wake_;
};

}  // namespace headrace::engine
