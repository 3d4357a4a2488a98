#pragma once

#include <array>
#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "base/descriptor.hpp"
#include "storage/remote/attempt.hpp"
#include "storage/remote/dispatcher.hpp"
#include "storage/remote/transport.hpp"

namespace headrace::storage::remote {

class Loop;

/// What the loops of a process share.
struct LoopGroup {
  Dispatcher dispatcher;
  /// Those that have been started come first.
  std::array<std::atomic<Loop*>, most_sink_threads> loops = {};
  std::atomic<std::size_t> unfinished = 0;  ///< Calls.
  std::atomic<unsigned> closing = 0;        ///< Loops that may be closing connections.
  std::atomic<bool> halted = false;

  /// That with the least to do, but the first ones while they have little. Null if there is none.
  Loop* least_loaded() const noexcept;
};

/// One thread that serves many requests with one multi handle. Between them it takes the
/// dispatcher's orders, and hands each running call to whichever loop has the fewest.
class Loop {
 public:
  /// Takes a lock that the thread holds whenever it is not asleep.
  using Waking = std::function<std::unique_lock<std::mutex>()>;

  /// Starts the thread, so it must never be destroyed.
  Loop(LoopGroup& group, Waking waking);

  /// Takes a new call to the dispatcher.
  void add(std::shared_ptr<Call> call);
  /// Has the paused requests look for room again.
  void resume() noexcept;
  void wake() const noexcept;
  /// The running calls that it has been given and has not ended.
  std::size_t load() const noexcept { return load_.load(std::memory_order_relaxed); }

 private:
  using Time = base::Clock::time_point;
  struct Active {
    RunningCall* running;
    std::unique_ptr<Attempt> attempt;
  };

  [[noreturn]] void serve(const Waking& waking);
  int sleep_milliseconds() const;
  void collect();
  void admit();
  void inspect();
  void follow_orders();
  void assign(RunningCall* running, const Loop* by);
  bool start_assigned();
  void start(RunningCall& running);
  std::exception_ptr reason_to_drop(Call& call) const;
  void end(CURL* handle, bool gives_way = false);
  bool end_call(RunningCall& running, const Progress& progress, Ending ending);
  void conclude(std::shared_ptr<Call> call, const Response& response, std::exception_ptr failure,
                bool crowded_out = false);

  static int on_socket(CURL* easy, curl_socket_t socket, int what, void* self, void* data);
  static int on_timer(CURLM* multi, long delay, void* self);

  LoopGroup& group_;
  base::Descriptor poller_;
  base::Descriptor bell_;
  std::atomic<std::size_t> load_ = 0;
  std::atomic<bool> resuming_ = false;
  std::mutex mutex_;
  std::vector<std::shared_ptr<Call>> arrivals_;  // Guarded by the mutex,
  std::vector<RunningCall*> assigned_;           // as is this.

  // The thread's own.
  CURLM* multi_ = nullptr;
  std::multimap<Time, std::shared_ptr<Call>> delayed_;
  std::unordered_map<CURL*, Active> active_;
  Time curl_due_ = Time::max();
  Time orders_due_ = Time::max();
  Time inspection_due_;
};

}  // namespace headrace::storage::remote
