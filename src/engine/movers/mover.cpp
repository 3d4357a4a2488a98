#include "engine/movers/mover.hpp"

#include "base/trace.hpp"

namespace headrace::engine {
namespace {

std::unique_ptr<Mover> mover_for(const Job& job, TaskPermits& permits, const Task& task) {
  if (task.way == Way::cufile) {
    return cufile_mover(job, permits,
                        task.place != 0 ? std::optional(job.context_of(task)) : std::nullopt);
  }
  if (task.place == 0) return host_mover(job, permits);
  return (task.way == Way::mapped ? mapped_mover : staged_mover)(job, permits,
                                                                 job.context_of(task));
}

}  // namespace

void move_tasks(const Job& job, std::span<const Task> tasks, TaskPermits& permits,
                Sweep::Cursor& cursor) {
  std::unique_ptr<Mover> mover;
  const Task* previous = nullptr;
  const auto move = [&](const Task& task) {
    if (previous == nullptr || task.place != previous->place ||
        task.direction != previous->direction || task.way != previous->way) {
      if (mover) mover->finish();
      mover.reset();  // First, as it holds slots and a current context.
      mover = mover_for(job, permits, task);
    }
    const base::Trace trace(task.direction == Direction::read ? "read" : "write", task.payload);
    mover->move(task);
    previous = &task;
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
    if (mover) mover->finish();
  } catch (const TaskPermits::Withdrawn&) {
    mover.reset();
  }
}

}  // namespace headrace::engine
