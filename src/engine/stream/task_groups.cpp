#include "engine/stream/task_groups.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/settings.hpp"
#include "engine/stages/slot_copy.hpp"
#include "memory/staging_pool.hpp"
#include "memory/stream_staging.hpp"

namespace headrace::engine {
namespace {

constexpr std::uint64_t most_buffers = 4;
constexpr std::uint64_t slot_alignment = 64 * KiB;  // Suits any block size.

/// Where a task would go so that its first segment follows on from the group's last one.
std::optional<std::uint64_t> seamless_position(const TaskGroup& group, const Task& task) {
  if (!task.continues || group.whole.segments.empty()) return {};
  const Segment& last = group.whole.segments.back();
  // The task with the start of the piece may have been done by the workers.
  if (last.address + last.size != task.segments.front().address) return {};
  const std::uint64_t end = last.at + last.size;
  if (end != group.whole.filled || end < task.segments.front().at) return {};
  // Its own file's alignment carries over from the task before; another file's would not.
  const std::uint64_t at = end - task.segments.front().at;
  return task.runs.size() == 1 || at % slot_alignment == 0 ? std::optional(at) : std::nullopt;
}

void append(TaskGroup& group, const Task& task, std::uint32_t at, bool seamless) {
  group.members.push_back({&task, at});
  std::span<const Segment> segments = task.segments;
  if (seamless) {
    group.whole.segments.back().size += segments.front().size;
    segments = segments.subspan(1);
  }
  for (const Segment& segment : segments) {
    group.whole.segments.push_back({segment.address, at + segment.at, segment.size});
  }
  for (cuda::Box box : task.boxes) {
    box.at += at;
    group.whole.boxes.push_back(box);
  }
  group.whole.filled = at + task.filled;
}

}  // namespace

TaskGroups group_tasks(std::span<const Task> tasks, std::uint64_t staging_bytes) {
  std::uint64_t total = 0;
  std::uint64_t largest = 0;
  for (const Task& task : tasks) {
    if (task.way != Way::staged) continue;
    // A task that leaves no room for its table has too few segments to need one.
    const std::uint64_t room =
        std::min(base::align_up(task.filled, sizeof(Segment)) + SlotCopy::table_bytes(task),
                 base::max_task_bytes);
    total += room;
    largest = std::max(largest, room);
  }
  const std::uint64_t most =
      std::min(memory::stream_block_bytes,
               std::bit_floor(memory::stream_share(staging_bytes) / most_buffers));
  TaskGroups result;
  result.buffer_bytes =
      std::clamp(std::max(std::bit_ceil(largest), std::bit_floor(total / most_buffers)),
                 memory::stream_cell_bytes, most);

  std::uint64_t table = 0;
  for (const Task& task : tasks) {
    if (task.way != Way::staged) continue;
    table += SlotCopy::table_bytes(task);
    if (!result.groups.empty()) {
      TaskGroup& group = result.groups.back();
      const auto seamless = seamless_position(group, task);
      const std::uint64_t at =
          seamless.value_or(base::align_up(group.whole.filled, slot_alignment));
      if (group.whole.direction == task.direction && group.whole.place == task.place &&
          group.whole.boxes.empty() == task.boxes.empty() &&
          base::align_up(at + task.filled, sizeof(Segment)) + table <= result.buffer_bytes) {
        append(group, task, static_cast<std::uint32_t>(at), seamless.has_value());
        continue;
      }
    }
    result.groups.push_back(
        {{}, {.direction = task.direction, .place = task.place, .way = Way::staged}});
    append(result.groups.back(), task, 0, /*seamless=*/false);
    table = SlotCopy::table_bytes(task);
  }
  result.buffers = std::min<std::size_t>(result.groups.size(), most_buffers);
  return result;
}

}  // namespace headrace::engine
