#pragma once

#include <functional>
#include <vector>

#include "engine/transfer/job.hpp"
#include "engine/workers/task_permits.hpp"

namespace headrace::engine {

/// Tasks of a transfer that was moving, and whose job stays with the workers.
struct TakenTasks {
  const Job& job;
  /// Withdrawn. No task may begin until they say that the files are free.
  TaskPermits& permits;
  std::vector<Task> tasks;
  /// To be called once, when the files are free and the tasks have ended, however that came about.
  /// Never blocks, throws or calls CUDA. The two references last until then.
  std::function<void()> then;
};

}  // namespace headrace::engine
