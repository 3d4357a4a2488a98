#include "engine/remote/fan_out.hpp"

#include <mutex>

#include "storage/remote/call.hpp"

namespace headrace::engine {
namespace {

struct Fan : std::enable_shared_from_this<Fan> {
  std::size_t count = 0;
  std::size_t width = 0;
  std::shared_ptr<Outcome> outcome;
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
        if (failure) self->outcome->fail(failure);
        self->advance(1);
      };
      storage::start_or_fail([&] { start(number, done); }, done);
      lock.lock();
    }
    starting = false;
    if (finished != count) return;
    lock.unlock();
    std::exchange(then, nullptr)();
  }
};

}  // namespace

void fan_out(std::size_t count, std::size_t width, Outcome& outcome,
             std::function<void(std::size_t, const Done&)> start, Then then) noexcept {
  const auto fan = std::make_shared<Fan>();
  fan->count = count;
  fan->width = width;
  fan->outcome = outcome.shared_from_this();
  fan->start = std::move(start);
  fan->then = std::move(then);
  fan->advance(0);
}

storage::Stop stop_of(Outcome& outcome) {
  return storage::remote::TransferStop{
      &outcome, [shared = outcome.shared_from_this()] { return shared->stopping(); }};
}

}  // namespace headrace::engine
