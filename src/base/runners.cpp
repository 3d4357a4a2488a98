#include "base/runners.hpp"

#include <array>
#include <cstdlib>
#include <deque>
#include <utility>

#include "base/failure.hpp"
#include "base/fork.hpp"
#include "base/logging.hpp"
#include "base/machine.hpp"
#include "base/wait.hpp"
#include "headrace/shutdown.hpp"

namespace headrace {
namespace base {
namespace {

constinit std::atomic<void (*)()> drain_hook{nullptr};

constinit std::atomic<bool> exit_hooked{false};

class Queue {
 public:
  explicit Queue(const char* name) : name_(name) {}

  void post(std::function<void()> call) {
    const std::lock_guard lock(mutex_);
    calls_.push_back(std::move(call));
    if (stopped_) return;
    ++posted_;
    changed_.notify_all();
    if (started_) return;
    try {
      start_thread(name_, [this] { serve(); });
      started_ = true;
      if (!exit_hooked) shut_down_at_exit();
    } catch (const OutOfMemory&) {
      started_ = false;  // The call keeps its place, and the next one tries again.
    }
  }

  bool stopped() {
    const std::lock_guard lock(mutex_);
    return stopped_;
  }

  void flush(bool then_stop) {
    std::unique_lock lock(mutex_);
    stopped_ = stopped_ || then_stop;
    if (serving == this) return;
    // For want of a thread, so that nothing is lost at exit.
    while (!started_ && taken_ < posted_) run_next(lock);
    wait(changed_, lock, [this, goal = posted_] { return finished_ >= goal; });
  }

 private:
  [[noreturn]] void serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return taken_ < posted_; });
      run_next(lock);
    }
  }

  void run_next(std::unique_lock<std::mutex>& lock) {
    std::function<void()> call;
    call.swap(calls_.front());
    calls_.pop_front();
    ++taken_;
    const Queue* const outer = std::exchange(serving, this);
    lock.unlock();
    run(call);
    call = nullptr;
    lock.lock();
    serving = outer;
    ++finished_;
    changed_.notify_all();
  }

  static void run(const std::function<void()>& call) {
    try {
      call();
    } catch (...) {
      if (!std::current_exception()) throw;  // The thread is being cancelled.
      log(LogLevel::error, "a callback threw: {}", describe(std::current_exception()));
    }
  }

  static inline thread_local const Queue* serving = nullptr;

  const char* name_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::function<void()>> calls_;
  std::uint64_t posted_ = 0;
  std::uint64_t taken_ = 0;
  std::uint64_t finished_ = 0;
  bool started_ = false;
  bool stopped_ = false;
};

struct Queues {
  // In the order of `Runner`, which is the order of stopping: each may post to those after it.
  std::array<Queue, 3> all = {Queue("hr-callbacks"), Queue("hr-reaper"), Queue("hr-log")};
};
constinit PerProcess<Queues> queues;

}  // namespace

void post(Runner runner, std::function<void()> call) {
  queues->all[static_cast<std::size_t>(runner)].post(std::move(call));
}

void flush(Runner runner) { queues->all[static_cast<std::size_t>(runner)].flush(false); }

bool stopped(Runner runner) { return queues->all[static_cast<std::size_t>(runner)].stopped(); }

void drain_at_shutdown(void (*drain)()) {
  drain_hook.store(drain, std::memory_order_relaxed);
  if (!exit_hooked) shut_down_at_exit();
}

void shut_down_at_exit() { exit_hooked = std::atexit(shutdown) == 0; }

}  // namespace base

void shutdown() {
  // Before each, as the calls of the one before may have submitted more.
  for (auto& queue : base::queues->all) {
    if (const auto drain = base::drain_hook.load()) drain();
    queue.flush(true);
  }
}

}  // namespace headrace
