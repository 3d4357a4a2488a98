#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/stages/stage.hpp"
#include "engine/stream/task_groups.hpp"
#include "memory/stream_staging.hpp"

namespace headrace::engine {

/// A transfer's stages in the order of its stream, and the staging memory that they use.
struct StreamStages {
  TaskGroups staged;  ///< The last stages, one for each group.
  std::vector<std::unique_ptr<Stage>> stages;
  memory::StreamLease lease;

  /// The earlier stage whose buffer a stage takes over.
  std::optional<std::size_t> predecessor(std::size_t index) const;
};

/// Why these of a job's tasks cannot be served in a stream of its first context; null if they can.
const char* obstacle_to_stream(const Job& job, std::span<const Task> tasks);

/// Gives nothing if the tasks cannot be queued ahead of time. Otherwise later transfers may already
/// depend on the lease, and there is no way back. The tasks must outlive the result.
std::optional<StreamStages> stages_for_stream(const Job& job, std::span<const Task> tasks,
                                              const Stream& stream);

}  // namespace headrace::engine
