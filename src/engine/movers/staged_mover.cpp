#include <array>

#include "cuda/lane.hpp"
#include "engine/movers/mover.hpp"
#include "engine/movers/slot_copy.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

using memory::StagingPool;

/// The thread works on the file's side of one slot while the GPU works on the other.
class StagedMover final : public Mover {
 public:
  StagedMover(const Job& job, TaskPermits& permits, Context context)
      : job_(job), permits_(permits), context_(context), lane_(context) {}

  void move(const Task& task) override {
    Side& side = next_side();
    const SlotView slot = side.slot->pin_for(context_);
    if (slot.device == 0) job_.outcome().explain(unpinned_reason);
    if (task.direction == Direction::read) {
      const auto permit = permits_.to_access_file();
      side.moved = job_.access(task, slot.host);
    }
    const SlotCopy copy(task, slot, context_);
    copy.write_table();
    {
      const auto permit = permits_.to_call_cuda();
      copy.queue(lane_.stream());
    }
    side.task = &task;
    // A write's work on the file follows its copy, and overlaps with the next one.
    if (task.direction == Direction::write) land(1 - current_);
  }

  void finish() override {
    lane_.drain();
    for (const std::size_t index : {1 - current_, current_}) settle(sides_[index]);
  }

 private:
  struct Side {
    StagingPool::Slot slot;
    const Task* task = nullptr;  // While its copy is in flight.
    base::RouteBytes moved;
  };

  Side& next_side() {
    StagingPool& pool = StagingPool::instance();
    if (pool.contended()) {
      finish();
      sides_ = {};
    }
    if (!sides_[current_].slot) {
      sides_[current_].slot = pool.take();
      return sides_[current_];
    }
    // Marked only now, so that a lone small task pays for no event.
    lane_.mark(current_);
    Side& other = sides_[1 - current_];
    if (!other.slot) other.slot = pool.take_spare();
    if (other.slot) current_ = 1 - current_;
    land(current_);
    return sides_[current_];
  }

  void land(std::size_t index) {
    if (sides_[index].task == nullptr) return;
    lane_.wait_for(index);
    settle(sides_[index]);
  }

  void settle(Side& side) {
    const Task* task = std::exchange(side.task, nullptr);
    if (task == nullptr) return;
    const auto permit = permits_.to_finish(*task);
    if (task->direction == Direction::write) side.moved = job_.access(*task, side.slot->data());
    job_.outcome().count(task->direction, side.moved, /*staged=*/true);
  }

  const Job& job_;
  TaskPermits& permits_;
  Context context_;
  std::array<Side, 2> sides_;
  std::size_t current_ = 0;
  cuda::LaneLease lane_;  // Last, so that it has drained before the slots are given back.
};

}  // namespace

std::unique_ptr<Mover> staged_mover(const Job& job, TaskPermits& permits, Context context) {
  return std::make_unique<StagedMover>(job, permits, context);
}

}  // namespace headrace::engine
