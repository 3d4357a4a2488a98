#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>

#include "base/highest.hpp"
#include "base/wait.hpp"

namespace headrace::engine {

class Turn;

/// Something that several workers can do side by side.
class Work {
 public:
  Work() = default;
  Work(const Work&) = delete;
  Work& operator=(const Work&) = delete;
  virtual ~Work() = default;

  /// Works until nothing is left or the turn is over. Returns whether it wants another.
  virtual bool take_turn(const Turn& turn) noexcept = 0;
};

/// Threads that take turns at whatever work is queued. They start on demand and sleep when idle.
///
/// Work is queued as tickets, one for each worker that it can use. When there are more tickets than
/// workers, turns are short, so that every transfer advances; brief work has a queue of its own.
class Workers {
 public:
  static Workers& instance();
  /// Those that serve transfers in streams. They never call CUDA, which may be locked by a thread
  /// that waits for one of those very streams.
  static Workers& for_streams();

  /// As many workers run at once as the highest `pool_size` of the tickets that are queued or being
  /// served. Throws if there can be none.
  void post(const std::shared_ptr<Work>& work, unsigned tickets, bool brief, unsigned pool_size);

  /// Starts a worker unless there is one, so that `post` will not throw for want of any.
  void require_one();

 private:
  friend Turn;

  struct Ticket {
    std::shared_ptr<Work> work;
    unsigned pool_size = 0;
  };

  void add_thread();
  [[noreturn]] void serve();
  std::size_t queued() const { return queues_[0].size() + queues_[1].size(); }
  void note_backlog();

  std::mutex mutex_;
  std::condition_variable posted_;
  std::array<std::deque<Ticket>, 2> queues_;  // Long work, then brief.
  base::Highest pool_size_;
  unsigned threads_ = 0;
  unsigned running_ = 0;
  bool last_was_brief_ = false;
  std::array<std::atomic<bool>, 2> backlog_ = {};  // Tickets for which no worker is free.
};

/// One worker's time at one piece of work.
class Turn {
 public:
  Turn(const Workers& workers, bool brief) : workers_(workers), brief_(brief) {}
  bool over() const;

 private:
  const Workers& workers_;
  bool brief_;
  base::Clock::time_point start_ = base::Clock::now();
};

}  // namespace headrace::engine
