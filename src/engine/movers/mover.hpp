#pragma once

#include <memory>

#include "engine/job.hpp"
#include "engine/sweep.hpp"
#include "engine/task_permits.hpp"

namespace headrace::engine {

/// One worker's means of moving one sort of task. It may leave a task in flight when `move`
/// returns, but nothing touches memory once it is destroyed, however that comes about.
class Mover {
 public:
  Mover() = default;
  Mover(const Mover&) = delete;
  Mover& operator=(const Mover&) = delete;
  virtual ~Mover() = default;

  virtual void move(const Task& task) = 0;
  /// Completes what is in flight.
  virtual void finish() = 0;
};

/// Between a file and host memory, in place or through a slot.
std::unique_ptr<Mover> host_mover(const Job& job, TaskPermits& permits);
/// Between a file and a context's memory, through two pinned slots in turn.
std::unique_ptr<Mover> staged_mover(const Job& job, TaskPermits& permits, Context context);

/// From a mapping of a file to a context's memory.
std::unique_ptr<Mover> mapped_mover(const Job& job, TaskPermits& permits, Context context);
/// Through cuFile. Host memory has no context.
std::unique_ptr<Mover> cufile_mover(const Job& job, TaskPermits& permits,
                                    std::optional<Context> context);

/// Moves and counts a task for the host, in place or through `slot`. Never calls CUDA.
void move_on_host(const Job& job, const Task& task, std::byte* slot);

/// Moves those of `tasks` whose numbers a cursor gives, each with the mover that suits it.
void move_tasks(const Job& job, std::span<const Task> tasks, TaskPermits& permits,
                Sweep::Cursor& cursor);

}  // namespace headrace::engine
