#include <array>

#include "cuda/lane.hpp"
#include "engine/movers/mover.hpp"

namespace headrace::engine {
namespace {

/// The thread maps and pins one window while the GPU copies from the other.
class MappedMover final : public Mover {
 public:
  MappedMover(const Job& job, TaskPermits& permits, Context context)
      : job_(job), permits_(permits), lane_(context) {}

  void move(const Task& task) override {
    Side& side = sides_[current_];
    side = {job_.window_for(task), &task};
    {
      const auto permit = permits_.to_call_cuda();
      side.window->queue(task, lane_.stream());
    }
    lane_.mark(current_);
    current_ = 1 - current_;
    if (!sides_[current_].window) return;
    lane_.wait_for(current_);
    settle(sides_[current_]);
  }

  void finish() override {
    lane_.drain();
    for (Side& side : sides_) settle(side);
  }

 private:
  struct Side {
    std::shared_ptr<const Window> window;
    const Task* task = nullptr;
  };

  void settle(Side& side) {
    if (side.window) {
      const auto permit = permits_.to_finish(*side.task);
      job_.outcome().count(Direction::read, Route::mapped, side.task->payload,
                           !side.window->pinned());
    }
    side = {};
  }

  const Job& job_;
  TaskPermits& permits_;
  std::array<Side, 2> sides_;
  std::size_t current_ = 0;
  cuda::LaneLease lane_;  // Last, so that it has drained before the windows go.
};

}  // namespace

std::unique_ptr<Mover> mapped_mover(const Job& job, TaskPermits& permits, Context context) {
  return std::make_unique<MappedMover>(job, permits, context);
}

}  // namespace headrace::engine
