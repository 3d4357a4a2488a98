#include "storage/completion.hpp"

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "base/wait.hpp"

namespace headrace::storage {
namespace {

struct Fan : std::enable_shared_from_this<Fan> {
  std::size_t count = 0;
  std::size_t width = 0;
  Done fail;
  std::function<void(std::size_t, const Done&)> start;
  Then then;

  std::mutex mutex;
  std::size_t started = 0;
  std::size_t finished = 0;
  bool starting = false;

  // One thread starts at a time, so work that ends at once does not nest.
  void advance(std::size_t newly_finished) {
    std::unique_lock lock(mutex);
    finished += newly_finished;
    if (std::exchange(starting, true)) return;
    while (started < count && started - finished < width) {
      const std::size_t number = started++;
      lock.unlock();
      const Done done = [self = shared_from_this()](const std::exception_ptr& failure) {
        if (failure) self->fail(failure);
        self->advance(1);
      };
      start_or_fail([&] { start(number, done); }, done);
      lock.lock();
    }
    starting = false;
    if (finished != count) return;
    lock.unlock();
    std::exchange(then, nullptr)();
  }
};

}  // namespace

void fan_out(std::size_t count, std::size_t width, Done fail,
             std::function<void(std::size_t, const Done&)> start, Then then) noexcept {
  const auto fan = std::make_shared<Fan>();
  fan->count = count;
  fan->width = width;
  fan->fail = std::move(fail);
  fan->start = std::move(start);
  fan->then = std::move(then);
  fan->advance(0);
}

void await(const Start& start) {
  struct State {
    std::mutex mutex;
    std::condition_variable changed;
    bool done = false;
    std::exception_ptr failure;
    std::atomic<bool> stopping = false;
  };
  const auto state = std::make_shared<State>();
  start([state] { return state->stopping.load(); },
        [state](std::exception_ptr failure) {
          const std::lock_guard lock(state->mutex);
          state->failure = std::move(failure);
          state->done = true;
          state->changed.notify_all();
        });
  std::unique_lock lock(state->mutex);
  try {
    base::wait(state->changed, lock, [&] { return state->done; });
  } catch (...) {
    state->stopping = true;
    throw;
  }
  if (state->failure) std::rethrow_exception(state->failure);
}

void start_or_fail(const std::function<void()>& start, const Done& done) noexcept {
  try {
    start();
  } catch (...) {
    done(std::current_exception());
  }
}

}  // namespace headrace::storage
