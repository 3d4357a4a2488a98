#include <cstring>
#include <optional>

#include "base/settings.hpp"
#include "engine/arrays/box_on_host.hpp"
#include "engine/movers/mover.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

class HostMover final : public Mover {
 public:
  HostMover(const Job& job, TaskPermits& permits) : job_(job), permits_(permits) {}

  void move(const Task& task) override {
    if (task.way != Way::staged) return move_through(nullptr, task);
    // A stream waits for this job, and the pool's slots may be with workers that wait for CUDA.
    if (const Position* position = job_.outcome().position();
        position != nullptr && position->in_stream_or_gone()) {
      if (!own_) own_.emplace(base::max_task_bytes);
      return move_through(own_->data(), task);
    }
    move_through(memory::StagingPool::instance().take()->data(), task);
  }

  void finish() override {}

 private:
  void move_through(std::byte* slot, const Task& task) {
    const auto permit = permits_.to_finish(task);
    move_on_host(job_, task, slot);
  }

  const Job& job_;
  TaskPermits& permits_;
  std::optional<memory::StagingBlock> own_;
};

}  // namespace

void move_on_host(const Job& job, const Task& task, std::byte* slot) {
  const bool staged = slot != nullptr && task.way == Way::staged;
  if (staged && task.direction == Direction::write) {
    for (const auto& [address, at, size] : task.segments)
      std::memcpy(slot + at, base::pointer_to(address), size);
    for (const cuda::Box& box : task.boxes) move_box(box, slot, /*gather=*/true);
  }
  const base::RouteBytes moved = job.access(task, slot);
  if (staged && task.direction == Direction::read) {
    for (const auto& [address, at, size] : task.segments)
      std::memcpy(base::pointer_to(address), slot + at, size);
    for (const cuda::Box& box : task.boxes) move_box(box, slot, /*gather=*/false);
  }
  job.outcome().count(task.direction, moved, staged);
}

std::unique_ptr<Mover> host_mover(const Job& job, TaskPermits& permits) {
  return std::make_unique<HostMover>(job, permits);
}

}  // namespace headrace::engine
