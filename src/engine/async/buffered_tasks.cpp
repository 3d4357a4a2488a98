// A connection cuts its bytes anywhere, and a transform needs whole elements. So tasks with one
// meet the network in groups, each in a buffer of its own, and workers do the rest.

#include <algorithm>
#include <cstring>
#include <optional>

#include "cuda/lane.hpp"
#include "engine/async/steps.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

using storage::Done;

// Some groups are on the network while others are with the workers.
constexpr std::size_t groups_at_once = 4;

std::uint64_t room_for(const Task& task) {
  return task.way == Way::staged ? base::align_up(task.filled, sizeof(cuda::Word16)) : 0;
}

/// The memory's side of a task, and its counting.
void move_in_memory(const Job& job, const Task& task, std::byte* buffer) {
  if (task.place == 0) {
    const auto stage = host_stage(job, {{&task, buffer}});
    stage->run_before();
    return stage->run_after();
  }
  const Context context = job.context_of(task);
  const memory::StagingPool::Slot slot = memory::StagingPool::instance().take();
  const memory::SlotView view = slot->pin_for(context);
  const auto stage = slot_stage(job, {{&task, view.host}}, task, view, context);
  cuda::LaneLease lane(context);
  if (task.direction == Direction::read) std::memcpy(view.host, buffer, task.filled);
  stage->run_before();
  stage->queue(lane.stream());
  lane.drain();
  if (task.direction == Direction::write) std::memcpy(buffer, view.host, task.filled);
  stage->run_after();
}

/// Tasks of one direction.
class BufferedTasks {
 public:
  explicit BufferedTasks(const Job& job) : job_(&job) {}

  bool takes(const Task& task, std::uint64_t most_bytes) const {
    // Such a server sends the object from its start for every group.
    const bool is_unlimited = task.direction == Direction::read &&
                              !job_->file_of(job_->run_of(task)).traits().serves_ranges;
    return task.direction == direction() && (is_unlimited || bytes_ + weight(task) <= most_bytes);
  }

  void add(const Task& task) {
    tasks_.push_back({&task, nullptr});
    bytes_ += weight(task);
  }

  void start(const Done& done) {
    if (job_->outcome().stopping()) return done(nullptr);
    Workers::instance().require_one();
    buffer_ = base::Mapping::anonymous(bytes_);
    std::byte* next = buffer_->data();
    for (auto& [task, slot] : tasks_) {
      if (task->way == Way::staged) slot = std::exchange(next, next + room_for(*task));
    }
    const Then ended = [this, done] {
      buffer_.reset();
      done(nullptr);
    };
    if (direction() == Direction::read) {
      move_async(*job_, tasks_, [this, ended] { give_to_workers(ended); });
    } else {
      give_to_workers([this, ended] { move_async(*job_, tasks_, ended); });
    }
  }

 private:
  static std::uint64_t weight(const Task& task) { return std::max(room_for(task), task.payload); }
  Direction direction() const { return tasks_.front().task->direction; }

  void give_to_workers(const Then& then) noexcept {
    const auto move = [this](std::size_t number) {
      move_in_memory(*job_, *tasks_[number].task, tasks_[number].slot);
    };
    const Resources& resources = job_->resources();
    Workers::instance().post(
        ParallelLoop::of(tasks_.size(), job_->outcome().shared_from_this(), move, then),
        static_cast<unsigned>(std::min<std::size_t>(tasks_.size(), resources.widest())),
        /*brief=*/false, resources.pool_size());
  }

  const Job* job_;
  std::vector<TaskInSlot> tasks_;
  std::uint64_t bytes_ = 0;
  std::optional<base::Mapping> buffer_;
};

}  // namespace

void move_through_buffers(const Job& job, Then then) {
  std::vector<const Task*> tasks;
  for (const Task& task : job.async_tasks()) tasks.push_back(&task);
  // An upload keeps a part until it is complete, and a checksum may need the bytes in order.
  std::ranges::stable_sort(tasks, {}, [&](const Task* task) {
    return std::tuple(task->direction, job.run_of(*task).target, task->extents.front().offset);
  });
  const std::uint64_t most_bytes = job.resources().staging_bytes / 2 / groups_at_once;
  const auto groups = std::make_shared<std::vector<BufferedTasks>>();
  for (const Task* task : tasks) {
    if (groups->empty() || !groups->back().takes(*task, most_bytes)) groups->emplace_back(job);
    groups->back().add(*task);
  }
  const auto start = [groups](std::size_t number, const Done& done) {
    (*groups)[number].start(done);
  };
  storage::fan_out(groups->size(), groups_at_once, failing(job.outcome()), start, std::move(then));
}

}  // namespace headrace::engine
