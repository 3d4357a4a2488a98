#pragma once

#include <span>

#include "engine/transfer/job.hpp"
#include "engine/workers/parallel_loop.hpp"
#include "engine/workers/task_permits.hpp"

namespace headrace::engine {

/// Takes those of `tasks` whose numbers a cursor gives through their stages, on this thread.
/// Nothing touches their memory once it returns or throws.
void move_tasks(const Job& job, std::span<const Task> tasks, TaskPermits& permits,
                ParallelLoop::Cursor& cursor);

}  // namespace headrace::engine
