#include "storage/remote/steps.hpp"

#include <chrono>
#include <list>
#include <mutex>
#include <thread>

#include "base/fork.hpp"
#include "base/machine.hpp"

namespace headrace::storage::remote {
namespace {

// About what a GPU takes to make room, and far less than a round trip to a store.
constexpr std::chrono::microseconds time_between_steps(200);

struct Stepper {
  std::mutex mutex;
  std::list<std::function<NextStep()>> arrivals;
  bool running = false;

  void serve() {
    for (std::list<std::function<NextStep()>> steps;;) {
      {
        const std::lock_guard lock(mutex);
        steps.splice(steps.end(), arrivals);
        running = !steps.empty();
        if (!running) return;
      }
      bool idle = true;
      steps.remove_if([&](const auto& step) {
        const NextStep next = step();
        idle = idle && next == NextStep::shortly;
        return next == NextStep::never;
      });
      if (idle) std::this_thread::sleep_for(time_between_steps);
    }
  }
};
constinit base::PerProcess<Stepper> stepper;

}  // namespace

void run_in_steps(std::function<NextStep()> step) {
  if (step() == NextStep::never) return;
  Stepper& own = *stepper;
  const std::lock_guard lock(own.mutex);
  if (!own.running) base::start_thread("hr-steps", [&own] { own.serve(); });
  own.running = true;
  own.arrivals.push_back(std::move(step));
}

}  // namespace headrace::storage::remote
