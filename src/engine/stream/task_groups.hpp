#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/plan/planner.hpp"

namespace headrace::engine {

/// Staged tasks that share one buffer, and so one stage.
struct TaskGroup {
  struct Member {
    const Task* task;
    std::uint32_t at;  ///< Where its slot begins in the buffer.
  };

  std::vector<Member> members;
  /// All their segments or boxes as one task, with the pieces that were cut joined again.
  Task whole;
};

struct TaskGroups {
  std::vector<TaskGroup> groups;
  std::size_t buffer_bytes = 0;
  std::size_t buffers = 0;  ///< The groups take them in turn.
};

/// Groups the staged tasks. A stream holds about a thousand operations before its caller blocks, so
/// groups are few and large; there are several buffers, so that filling overlaps with copying.
TaskGroups group_tasks(std::span<const Task> tasks, std::uint64_t staging_bytes);

}  // namespace headrace::engine
