#include "engine/ordered/layout.hpp"

#include <algorithm>
#include <bit>
#include <optional>

#include "base/settings.hpp"
#include "engine/movers/slot_copy.hpp"
#include "memory/staging_pool.hpp"
#include "memory/stream_staging.hpp"

namespace headrace::engine {
namespace {

constexpr std::uint64_t most_buffers = 4;
constexpr std::uint64_t slot_alignment = 64 * KiB;  // Suits any block size.

/// Where a task would go so that its first segment follows on from the load's last one.
std::optional<std::uint64_t> seamless_position(const Load& load, const Task& task) {
  if (!task.continues || load.whole.segments.empty()) return {};
  const Segment& last = load.whole.segments.back();
  const std::uint64_t end = last.at + last.size;
  if (end != load.whole.filled || end < task.segments.front().at) return {};
  // Its own file's alignment carries over from the task before; another file's would not.
  const std::uint64_t at = end - task.segments.front().at;
  return task.parts.size() == 1 || at % slot_alignment == 0 ? std::optional(at) : std::nullopt;
}

void append(Load& load, const Task& task, std::uint32_t at, bool seamless) {
  load.members.push_back({&task, at});
  std::span<const Segment> segments = task.segments;
  if (seamless) {
    load.whole.segments.back().size += segments.front().size;
    segments = segments.subspan(1);
  }
  for (const Segment& segment : segments) {
    load.whole.segments.push_back({segment.address, at + segment.at, segment.size});
  }
  for (cuda::Box box : task.boxes) {
    box.at += at;
    load.whole.boxes.push_back(box);
  }
  load.whole.filled = at + task.filled;
}

}  // namespace

Layout lay_out(std::span<const Task> tasks, std::uint64_t staging_bytes) {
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
  Layout layout;
  layout.buffer_bytes =
      std::clamp(std::max(std::bit_ceil(largest), std::bit_floor(total / most_buffers)),
                 memory::stream_cell_bytes, most);

  std::uint64_t table = 0;
  for (const Task& task : tasks) {
    if (task.way != Way::staged) continue;
    table += SlotCopy::table_bytes(task);
    if (!layout.loads.empty()) {
      Load& load = layout.loads.back();
      const auto seamless = seamless_position(load, task);
      const std::uint64_t at = seamless.value_or(base::align_up(load.whole.filled, slot_alignment));
      if (load.whole.direction == task.direction && load.whole.place == task.place &&
          load.whole.boxes.empty() == task.boxes.empty() &&
          base::align_up(at + task.filled, sizeof(Segment)) + table <= layout.buffer_bytes) {
        append(load, task, static_cast<std::uint32_t>(at), seamless.has_value());
        continue;
      }
    }
    layout.loads.push_back(
        {{}, {.direction = task.direction, .place = task.place, .way = Way::staged}});
    append(layout.loads.back(), task, 0, /*seamless=*/false);
    table = SlotCopy::table_bytes(task);
  }
  layout.buffers = std::min<std::size_t>(layout.loads.size(), most_buffers);
  return layout;
}

}  // namespace headrace::engine
