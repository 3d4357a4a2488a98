#include <cstring>
#include <optional>

#include "base/settings.hpp"
#include "engine/movers/mover.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

class HostMover final : public Mover {
 public:
  explicit HostMover(const Job& job) : job_(job) {}

  void move(const Task& task) override {
    if (task.way != Way::staged) return move_on_host(job_, task, nullptr);
    // A stream waits for this job, and the pool's slots may be with workers that wait for CUDA.
    if (const Position* position = job_.outcome().position();
        position != nullptr && position->in_stream_or_gone()) {
      if (!own_) own_.emplace(base::max_task_bytes);
      return move_on_host(job_, task, own_->data());
    }
    move_on_host(job_, task, memory::StagingPool::instance().take()->data());
  }

  void finish() override {}

 private:
  const Job& job_;
  std::optional<memory::StagingBlock> own_;
};

}  // namespace

void move_on_host(const Job& job, const Task& task, std::byte* slot) {
  const bool staged = slot != nullptr && task.way == Way::staged;
  if (staged && task.direction == Direction::write) {
    for (const auto& [address, at, size] : task.segments)
      std::memcpy(slot + at, base::pointer_to(address), size);
  }
  const base::RouteBytes moved = job.access(task, slot);
  if (staged && task.direction == Direction::read) {
    for (const auto& [address, at, size] : task.segments)
      std::memcpy(base::pointer_to(address), slot + at, size);
  }
  job.outcome().count(task.direction, moved, staged);
}

std::unique_ptr<Mover> host_mover(const Job& job) { return std::make_unique<HostMover>(job); }

}  // namespace headrace::engine
