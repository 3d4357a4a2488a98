#include "engine/workers/worker_driver.hpp"

#include <array>
#include <optional>

#include "base/settings.hpp"
#include "base/trace.hpp"
#include "cuda/lane.hpp"
#include "engine/stages/cufile_batch.hpp"
#include "engine/stages/slot_copy.hpp"
#include "engine/stages/stage.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

using memory::StagingPool;

cuda::Traffic traffic_of(const Task& task) {
  const bool uploads = task.place != 0 && task.direction == Direction::read;
  return uploads && SlotCopy::is_for_copy_engines(task) ? cuda::Traffic::long_uploads
                                                        : cuda::Traffic::other;
}

/// For tasks of one direction, place, way and traffic. The thread works on the host's part of one
/// stage while the GPU works on another's.
class WorkerDriver {
 public:
  WorkerDriver(const Job& job, TaskPermits& permits, const Task& first)
      : job_(job), permits_(permits), first_(first) {
    if (first.place != 0) lane_.emplace(job.context_of(first), traffic_of(first));
    if (first.way == Way::cufile) batch_.emplace();
  }

  bool suits(const Task& task) const {
    return task.place == first_.place && task.direction == first_.direction &&
           task.way == first_.way && traffic_of(task) == traffic_of(first_);
  }

  void move(const Task& task) {
    if (task.place == 0 && task.way != Way::cufile) return move_on_host(task);
    InFlight& next = make_room();
    std::unique_ptr<Stage> stage = stage_for(task, next.slot);
    {
      const auto permit = permits_.to_access_file();
      stage->run_before();
    }
    next.stage = std::move(stage);
    {
      const auto permit = permits_.to_call_cuda();
      next.stage->queue(batch_ ? nullptr : lane_->stream());
    }
    if (batch_) return end(next);
    // A write's work on the file follows its copy, and overlaps with the next one.
    if (task.direction == Direction::write) await(1 - current_);
  }

  void finish() {
    if (lane_) lane_->drain();
    for (const std::size_t index : {1 - current_, current_}) end(in_flight_[index]);
  }

 private:
  struct InFlight {
    StagingPool::Slot slot;
    std::unique_ptr<Stage> stage;
  };

  void move_on_host(const Task& task) {
    StagingPool::Slot slot;
    std::byte* data = nullptr;
    const Position* const position = job_.outcome().position();
    if (task.way == Way::staged && position != nullptr && position->in_stream_or_gone()) {
      // A stream waits for this job, and the pool's slots may be with workers that wait for CUDA.
      if (!own_slot_) own_slot_.emplace(base::max_task_bytes);
      data = own_slot_->data();
    } else if (task.way == Way::staged) {
      slot = StagingPool::instance().take();
      data = slot->data();
    }
    const auto stage = host_stage(job_, {{&task, data}});
    const auto permit = permits_.to_finish(task);
    stage->run_before();
    stage->run_after();
  }

  std::unique_ptr<Stage> stage_for(const Task& task, const StagingPool::Slot& slot) {
    if (batch_) return cufile_stage(job_, task, &*batch_);
    if (task.way == Way::mapped)
      return mapped_stage(job_, task, job_.window_for(task), /*waits=*/false);
    const Context context = job_.context_of(task);
    const SlotView view = slot->pin_for(context);
    if (view.device == 0) job_.outcome().explain(unpinned_reason);
    return slot_stage(job_, {{&task, view.host}}, task, view, context);
  }

  /// One of the two places, without a stage, and with a slot if the tasks need one.
  InFlight& make_room() {
    StagingPool& pool = StagingPool::instance();
    const bool needs_slot = first_.way == Way::staged;
    if (needs_slot && pool.contended()) {
      finish();
      in_flight_ = {};
    }
    InFlight& last = in_flight_[current_];
    if (!last.stage) {
      if (needs_slot && !last.slot) last.slot = pool.take();
      return last;
    }
    // Marked only now, so that a lone small task pays for no event.
    lane_->mark(current_);
    InFlight& other = in_flight_[1 - current_];
    if (needs_slot && !other.slot) other.slot = pool.take_spare();
    if (!needs_slot || other.slot) current_ = 1 - current_;
    await(current_);
    return in_flight_[current_];
  }

  void await(std::size_t index) {
    if (!in_flight_[index].stage) return;
    lane_->wait_for(index);
    end(in_flight_[index]);
  }

  void end(InFlight& done) {
    const std::unique_ptr<Stage> stage = std::move(done.stage);
    if (!stage) return;
    const auto permit = permits_.to_finish(*stage->tasks().front().task);
    stage->run_after();
  }

  const Job& job_;
  TaskPermits& permits_;
  const Task& first_;
  std::optional<memory::StagingBlock> own_slot_;
  std::array<InFlight, 2> in_flight_;
  std::size_t current_ = 0;
  std::optional<cuda::LaneLease> lane_;  // After those, so that it has drained before they go.
  std::optional<CufileBatch> batch_;
};

}  // namespace

void move_tasks(const Job& job, std::span<const Task> tasks, TaskPermits& permits,
                ParallelLoop::Cursor& cursor) {
  std::optional<WorkerDriver> driver;
  const auto move = [&](const Task& task) {
    if (!driver || !driver->suits(task)) {
      if (driver) driver->finish();
      driver.emplace(job, permits, task);
    }
    const base::Trace trace(task.direction == Direction::read ? "read" : "write", task.payload);
    driver->move(task);
  };
  try {
    while (const auto number = cursor.next()) {
      // Whoever gets the first task of a chain moves them all.
      std::size_t index = *number;
      if (tasks[index].chained) continue;
      do {
        move(tasks[index++]);
      } while (index < tasks.size() && tasks[index].chained && !job.outcome().stopping());
    }
    if (driver) driver->finish();
  } catch (const TaskPermits::Withdrawn&) {
    driver.reset();
  }
}

}  // namespace headrace::engine
