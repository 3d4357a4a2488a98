#include "engine/stream/stream_stages.hpp"

#include <algorithm>
#include <set>

#include "cuda/scatter.hpp"

namespace headrace::engine {
namespace {

/// For the tasks that need no staging memory. Returns false if one cannot be queued ahead of time.
bool add_unstaged(StreamStages& all, const Job& job, std::span<const Task> tasks) {
  std::vector<TaskInSlot> reads;
  std::vector<TaskInSlot> writes;
  for (const Task& task : tasks) {
    if (task.way == Way::in_place) {
      (task.direction == Direction::read ? reads : writes).push_back({&task, nullptr});
    } else if (task.way == Way::cufile) {
      all.stages.push_back(cufile_stage(job, task, nullptr));
    } else if (task.way == Way::mapped) {
      // The pages that a queued write will fill cannot be pinned yet.
      if (QueuedWrite::furthest_end(job.file_of(job.run_of(task)).identity()) != 0) return false;
      auto window = job.window_for(task);
      if (!window->pinned()) return false;
      all.stages.push_back(mapped_stage(job, task, std::move(window), /*waits=*/true));
    }
  }
  // The writes first, as the stream goes on while they move.
  if (!writes.empty()) all.stages.push_back(host_stage(job, std::move(writes)));
  if (!reads.empty()) all.stages.push_back(host_stage(job, std::move(reads)));
  return true;
}

void add_staged(StreamStages& all, const Job& job, Context context) noexcept {
  for (std::size_t index = 0; index < all.staged.groups.size(); ++index) {
    const auto& [members, whole] = all.staged.groups[index];
    memory::SlotView buffer = all.lease.buffers[index % all.lease.buffers.size()];
    std::vector<TaskInSlot> tasks;
    tasks.reserve(members.size());
    for (const auto& [task, at] : members) tasks.push_back({task, buffer.host + at});
    // A kernel cannot reach another context's memory, but a copy can.
    if (whole.place != 0 && job.context_of(whole) != context) buffer.device = 0;
    all.stages.push_back(whole.place == 0
                             ? host_stage(job, std::move(tasks))
                             : slot_stage(job, std::move(tasks), whole, buffer, context));
  }
}

}  // namespace

std::optional<std::size_t> StreamStages::predecessor(std::size_t index) const {
  const std::size_t first_staged = stages.size() - staged.groups.size();
  if (index < first_staged + lease.buffers.size()) return {};
  return index - lease.buffers.size();
}

const char* obstacle_to_stream(const Job& job, std::span<const Task> tasks) {
  // A stream takes the tasks of one kind together.
  const auto jumps = [](const Task& last, const Task& task) {
    return task.chained && task.direction == Direction::write &&
           (task.place != last.place || task.way != last.way);
  };
  if (std::ranges::adjacent_find(tasks, jumps) != tasks.end()) {
    return "a mounted bucket takes its pieces only in order";
  }
  // Only plain copies reach into another context than their stream's.
  const auto is_out_of_reach = [](const Task& task) {
    return task.place > 1 && (task.way != Way::staged || !task.boxes.empty());
  };
  if (std::ranges::any_of(tasks, is_out_of_reach)) return "its route serves one GPU to a stream";
  std::set<std::uint32_t> written;
  for (const Run& run : job.runs()) {
    if (!run.patterns.empty() && run.choice.route == Route::cufile) {
      return "cuFile cannot fill staging memory from within a stream";
    }
    if (!run.choice.completes_later) continue;
    if (!job.file_of(run).traits().serves_ranges) return "the server ignores ranges";
    // A stream serves one place after the other, and the parts in between would pile up.
    if (run.direction == Direction::write && !written.insert(run.target).second) {
      return "an object is written from several kinds of memory, or partly through a transform";
    }
  }
  return nullptr;
}

std::optional<StreamStages> stages_for_stream(const Job& job, std::span<const Task> tasks,
                                              const Stream& stream) {
  if (!job.contexts().empty()) cuda::has_scatter_kernel(stream.context());
  StreamStages all;
  if (!add_unstaged(all, job, tasks)) return {};
  all.staged = group_tasks(tasks, job.resources().staging_bytes);
  auto lease = memory::lease_for(stream, all.staged.buffers, all.staged.buffer_bytes);
  if (!lease) return {};
  all.lease = std::move(*lease);
  add_staged(all, job, stream.context());
  return all;
}

}  // namespace headrace::engine
