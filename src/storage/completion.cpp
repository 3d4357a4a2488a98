#include "storage/completion.hpp"

#include <atomic>
#include <memory>
#include <mutex>
#include <utility>

#include "base/wait.hpp"

namespace headrace::storage {
namespace {

struct Fan {
  const std::size_t count;
  const std::size_t width;
  const Done fail;
  const std::function<void(std::size_t, const Done&)> start;
  Then then;

  std::mutex mutex = {};
  std::size_t started = 0;
  std::size_t finished = 0;
  bool starting = false;
};

// One thread starts at a time, so work that ends at once does not nest.
void advance_fan(const std::shared_ptr<Fan>& fan, std::size_t newly_finished) {
  std::unique_lock lock(fan->mutex);
  fan->finished += newly_finished;
  if (std::exchange(fan->starting, true)) return;
  while (fan->started < fan->count && fan->started - fan->finished < fan->width) {
    const std::size_t number = fan->started++;
    lock.unlock();
    const Done done = [fan](const std::exception_ptr& failure) {
      if (failure) fan->fail(failure);
      advance_fan(fan, 1);
    };
    start_or_fail([&] { fan->start(number, done); }, done);
    lock.lock();
  }
  fan->starting = false;
  if (fan->finished != fan->count) return;
  lock.unlock();
  std::exchange(fan->then, nullptr)();
}

}  // namespace

void fan_out(std::size_t count, std::size_t width, Done fail,
             std::function<void(std::size_t, const Done&)> start, Then then) noexcept {
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): nothing else could end the work
  auto* const fan = new Fan{count, width, std::move(fail), std::move(start), std::move(then)};
  advance_fan(std::shared_ptr<Fan>(fan), 0);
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
