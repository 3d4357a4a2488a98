#include "engine/workers/watcher.hpp"

#include <sys/prctl.h>

#include <list>

#include "base/fork.hpp"
#include "base/machine.hpp"
#include "base/wait.hpp"
#include "memory/closing.hpp"

namespace headrace::engine {
namespace {

void catch_up_all();

class Watcher {
 public:
  void add(Look look) {
    const std::lock_guard lock(mutex_);
    if (!started_) {
      memory::before_refusing_to_close(catch_up_all);
      base::start_thread("hr-watcher", [this] { serve(); });
      started_ = true;
    }
    arrivals_.push_back(std::move(look));
    arrived_.notify_one();
  }

  /// Returns once every look has been taken afresh. They are taken in the order of their arrival.
  void catch_up() {
    if (!started_) return;
    const auto reached = std::make_shared<std::atomic<bool>>(false);
    add([reached] {
      *reached = true;
      return Poll::done;
    });
    base::poll_until([&] { return reached->load(); });
  }

 private:
  [[noreturn]] void serve() {
    // By default the kernel adds 50 microseconds to each sleep, more than the shortest lasts.
    constexpr unsigned long slack_nanoseconds = 5000;
    prctl(PR_SET_TIMERSLACK, slack_nanoseconds);
    const auto any_arrivals = [this] { return !arrivals_.empty(); };
    std::list<Look> watched;
    auto last_change = base::Clock::now();
    for (;;) {
      {
        std::unique_lock lock(mutex_);
        if (watched.empty()) {
          arrived_.wait(lock, any_arrivals);
        } else {
          arrived_.wait_for(lock, base::poll_interval(base::Clock::now() - last_change),
                            any_arrivals);
        }
        if (any_arrivals()) last_change = base::Clock::now();
        watched.splice(watched.end(), arrivals_);
      }
      watched.remove_if([&](const Look& look) {
        const Poll poll = look();
        if (poll != Poll::idle) last_change = base::Clock::now();
        return poll == Poll::done;
      });
    }
  }

  std::mutex mutex_;
  std::condition_variable arrived_;
  std::list<Look> arrivals_;
  std::atomic<bool> started_ = false;
};

constinit base::PerProcess<Watcher> watcher;
constinit base::PerProcess<Watcher> memory_watcher;

void catch_up_all() {
  watcher->catch_up();
  memory_watcher->catch_up();
}

}  // namespace

void watch(Look look) { watcher->add(std::move(look)); }

void watch_memory(Look look) { memory_watcher->add(std::move(look)); }

}  // namespace headrace::engine
