#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "storage/remote/origin.hpp"

namespace headrace::storage::remote {

/// Decides, for the whole process, which call goes next and on which connection. It makes no call
/// into libcurl: the loops do what it says, outside its lock.
///
/// A free connection goes to the origin, and there to the transfer, with the fewest requests in
/// flight. Requests can be long, so a transfer that has few need not wait for one that has many: it
/// may exceed the window a little, or where that is a hard limit, have one of the other's recalled.
/// Where a server has a queue, it gets the next connection that comes free.
class Dispatcher {
 public:
  using Time = Window::Time;

  /// For the whole process, idle connections included.
  struct Limits {
    std::size_t ceiling = 1;
    std::size_t reserve = 0;  ///< Beyond that, for transfers that have less than their share.
  };
  /// What a loop is to do, in this order.
  struct Orders {
    std::vector<std::unique_ptr<Connection>> closing;
    std::vector<RunningCall*> starting;
    Origin::Dropped dropped;
    Time due = Time::max();  ///< When to ask again at the latest.
  };

  void set_limits(Limits limits);
  /// With `hold`, no call of its transfer goes to its origin for that long.
  void queue(std::shared_ptr<Call> call, bool again, std::optional<Window::Duration> hold = {});
  Orders orders();
  /// Returns whether the running call is recalled.
  bool note(RunningCall& running, const Progress& progress);
  /// Ends a running call. `connection` is null unless it can serve another. Returns whether the
  /// server turned it away while it served others.
  bool end_call(RunningCall& running, const Progress& progress, Ending ending,
                std::unique_ptr<Connection> connection);
  /// Drops every call, now and from now on, and leaves the connections alone.
  void halt();

  /// Into how many requests a long read of that location is best cut.
  std::optional<std::size_t> width_for(std::string_view location);

 private:
  struct Idle {
    Origin* origin;
    std::unique_ptr<Connection> connection;
    Time since;
  };

  void reorder(Origin& origin);
  Origin* next(Time now);
  bool may_start(Origin& origin, Time now);
  void make_room(Time now);
  RunningCall* largest_holder(Origin* within, bool resumable);
  void inspect(Time now, Orders& orders);
  void recall_paused(std::size_t waiting);
  void recall_for_newcomers(Time now);
  void forget_unused(Time now);
  std::unique_ptr<Connection> take_idle(Origin& origin);
  void close_oldest_idle();

  std::mutex mutex_;
  Limits limits_;
  std::unordered_map<std::string, Origin> origins_;
  std::unordered_map<std::string, Origin*> origin_of_store_;  // Where its ranges last came from.
  std::unordered_set<Origin*> busy_;
  Turns<Origin> turns_;
  std::size_t in_flight_ = 0;
  std::deque<Idle> idle_;  // The oldest first.
  std::vector<std::unique_ptr<Connection>> closing_;
  Time inspection_due_;
  Time forgetting_due_;
  bool halted_ = false;
};

/// How soon a cancellation or a stall is noticed.
inline constexpr std::chrono::milliseconds inspection_interval(10);

}  // namespace headrace::storage::remote
