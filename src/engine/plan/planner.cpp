#include "engine/plan/planner.hpp"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>

#include "engine/plan/slot_packer.hpp"
#include "engine/request/sort.hpp"

namespace headrace::engine {
namespace {

using base::align_down;
using base::align_up;
using storage::Extent;

// Smaller pieces for the host are staged, so that neighbours can share a system call.
constexpr std::uint64_t least_in_place = KiB;
// Long pieces are cut at multiples of this, which suit both the page cache and any block size.
constexpr std::uint64_t cut_unit = 64 * KiB;
// A few chains at once get more from a store than one connection does. But rclone fetches some
// 50 MiB in vain for each, which made 256 MiB in four chains no faster than in one.
constexpr std::uint64_t least_chain = 512 * MiB;
constexpr std::uint64_t chains_for_a_read = 8;

constexpr std::uint32_t narrow(std::uint64_t value) { return static_cast<std::uint32_t>(value); }

Piece slice(const Piece& piece, std::uint64_t from, std::uint64_t to) {
  return {from, to - from, piece.address + (from - piece.offset), piece.entry};
}

/// Fills tasks of one way, one after another.
class Packer : SlotPacker {
 public:
  Packer(Way way, const TaskLimits& limits, std::vector<Task>& finished)
      : SlotPacker(Direction::read, 0, way), limits_(limits), finished_(finished) {}

  void add(const Run& run, std::uint32_t run_index, Piece piece) {
    if (task_.direction != run.direction || task_.place != run.place) {
      flush();
      task_.direction = run.direction;
      task_.place = run.place;
    }
    if (!run.patterns.empty()) return add_steps(run, run_index, piece);
    if (is_window() && last_extent_of(run_index) == nullptr) flush();
    for (bool is_rest = false; piece.size != 0;) {
      if (is_rest) task_.continues = true;
      const std::uint64_t taken =
          task_.way == Way::staged ? stage(run, run_index, piece) : place(run_index, piece);
      is_rest = taken != 0;
      task_.payload += taken;
      piece = rest_of(piece, taken);
      if (piece.size != 0 || task_.payload >= limits_.bytes) flush();
    }
  }

  void flush() {
    if (task_.extents.empty()) return;
    Task next = {.direction = task_.direction, .place = task_.place, .way = task_.way};
    next.extents.reserve(task_.extents.size());  // The next is likely to be much the same.
    next.segments.reserve(task_.segments.size());
    finished_.push_back(std::exchange(task_, std::move(next)));
    overhead_ = 0;
  }

 private:
  bool is_window() const { return task_.way == Way::mapped || task_.way == Way::cufile; }

  Extent* last_extent_of(std::uint32_t run_index) {
    const bool same = !task_.runs.empty() && task_.runs.back().run == run_index;
    return same ? &task_.extents.back() : nullptr;
  }

  Extent& open_extent(std::uint32_t run_index, std::uint64_t offset, std::uint64_t at) {
    if (last_extent_of(run_index) == nullptr) task_.runs.push_back({run_index, 0});
    ++task_.runs.back().extents;
    return task_.extents.emplace_back(Extent{.offset = offset, .at = at});
  }

  /// How much of a piece goes into the room that is left after `used`; 0 to try the next task.
  std::uint64_t fit(const Piece& piece, std::uint64_t used, std::uint64_t block) const {
    const std::uint64_t room = limits_.bytes - std::min(used, limits_.bytes);
    const std::uint64_t reach = piece.offset + room;
    if (align_up(piece.offset + piece.size, block) <= reach) return piece.size;
    const std::uint64_t cut = align_down(reach, cut_unit);
    if (cut > piece.offset) return cut - piece.offset;
    return task_.extents.empty() ? align_down(reach, block) - piece.offset : 0;
  }

  std::uint64_t place(std::uint32_t run_index, const Piece& piece) {
    Extent* extent = last_extent_of(run_index);
    const bool joins = extent != nullptr && last_entry_ == piece.entry &&
                       extent->offset + extent->size == piece.offset &&
                       extent->at + extent->size == piece.address;
    const std::uint64_t cost = joins || task_.extents.empty() ? 0 : limits_.extent_cost;
    std::uint64_t used = task_.payload + overhead_ + cost;
    if (is_window() && extent != nullptr) {
      // After a long piece was cut, the next may lie before the window.
      const std::uint64_t start = task_.extents.front().offset;
      if (piece.offset < start) return 0;
      used = std::max(used, piece.offset - start);
    }
    const std::uint64_t size = fit(piece, used, 1);
    if (size == 0) return 0;
    if (!joins) extent = &open_extent(run_index, piece.offset, piece.address);
    extent->size += narrow(size);
    extent->payload += narrow(size);
    overhead_ += cost;
    last_entry_ = piece.entry;
    return size;
  }

  /// Where in the slot a piece would go.
  struct Spot {
    std::uint64_t start;  // Of the extent that it would open.
    std::uint64_t at;
    Extent* joins;  // Null if it needs an extent of its own.
  };

  /// If it has a choice, its place suits the kernel for `address`.
  Spot spot_for(const Run& run, std::uint32_t run_index, const Piece& piece,
                std::uint64_t address) {
    const std::uint64_t block = run.choice.block;
    const bool reading = run.direction == Direction::read;
    const std::uint64_t start = reading ? align_down(piece.offset, block) : piece.offset;
    if (Extent* const extent = last_extent_of(run_index)) {
      const std::uint64_t end = extent->offset + extent->size;
      if (reading ? start >= extent->offset && start <= align_up(end, block) + widest_read_gap
                  : start == end) {
        return {start, extent->at + (piece.offset - extent->offset), extent};
      }
    }
    return {start,
            block > 1 ? align_up(task_.filled, block) + piece.offset % block : free_place(address),
            nullptr};
  }

  /// Gives the first `size` bytes of a piece their spot.
  void occupy(const Run& run, std::uint32_t run_index, const Piece& piece, const Spot& spot,
              std::uint64_t size, std::uint64_t payload) {
    Extent& extent = spot.joins != nullptr ? *spot.joins
                                           : open_extent(run_index, spot.start,
                                                         spot.at - (piece.offset - spot.start));
    extent.size = std::max(extent.size, narrow(piece.offset + size - extent.offset));
    extent.payload += narrow(payload);
    task_.filled = std::max(task_.filled, narrow(align_up(spot.at + size, run.choice.block)));
    last_entry_ = piece.entry;
  }

  std::uint64_t stage(const Run& run, std::uint32_t run_index, const Piece& piece) {
    const Spot spot = spot_for(run, run_index, piece, piece.address);
    std::uint64_t cost = 0;
    if (!task_.segments.empty()) {
      cost = (spot.joins != nullptr ? 0 : limits_.extent_cost) +
             (continues(piece, spot.at) ? 0 : segment_cost);
    }
    if (task_.filled + overhead_ + cost > limits_.bytes) return 0;
    const std::uint64_t size = fit(piece, spot.at + overhead_ + cost, run.choice.block);
    if (size == 0) return 0;

    put(piece, spot.at, narrow(size));
    occupy(run, run_index, piece, spot, size, size);
    overhead_ += cost;
    return size;
  }

  void add_steps(const Run& run, std::uint32_t run_index, Piece piece) {
    const BoxPattern& pattern = *run.patterns[piece.entry];
    for (;;) {
      const std::uint64_t steps = stage_steps(run, run_index, piece, pattern);
      const bool is_done = steps == pattern.steps_in(piece.size);
      if (!is_done || task_.payload >= limits_.bytes) flush();
      if (is_done) return;
      piece.offset += steps * pattern.step().slot_stride;
      piece.size -= steps * pattern.step().slot_stride;
      piece.address += steps * static_cast<std::uint64_t>(pattern.step().stride);
    }
  }

  /// Returns how many of the piece's steps it has taken: at least one, if the task was empty.
  std::uint64_t stage_steps(const Run& run, std::uint32_t run_index, const Piece& piece,
                            const BoxPattern& pattern) {
    const bool is_first = task_.extents.empty();
    const Spot spot = spot_for(run, run_index, piece, /*address=*/0);
    const std::uint64_t call = is_first || spot.joins != nullptr ? 0 : limits_.extent_cost;
    // The table of boxes follows them in the slot.
    const std::uint64_t cost = call + (pattern.boxes.size() * sizeof(cuda::Box)) + kernel_word;
    std::uint64_t size = 0;
    if (std::max<std::uint64_t>(task_.filled, spot.at) + overhead_ + cost + run.choice.block <=
        limits_.bytes) {
      size = fit(piece, spot.at + overhead_ + cost, run.choice.block);
    }
    // Short pieces stay whole, and so can join into one box.
    if (!is_first && size != piece.size && piece.size < limits_.bytes / 4) return 0;
    const std::uint64_t steps = std::max<std::uint64_t>(pattern.steps_in(size), is_first ? 1 : 0);
    if (steps == 0) return 0;

    const bool may_join = !is_first && last_entry_ == piece.entry;
    const std::size_t added =
        pattern.append(task_.boxes, piece.address, narrow(spot.at), steps, may_join);
    overhead_ += call + (added * sizeof(cuda::Box));
    occupy(run, run_index, piece, spot, pattern.size_of(steps), steps * pattern.step_payload);
    task_.payload += steps * pattern.step_payload;
    return steps;
  }

  const TaskLimits limits_;
  std::vector<Task>& finished_;
  std::uint64_t overhead_ = 0;
};

/// The part of a piece that can move without staging, as offsets in the file.
std::optional<std::pair<std::uint64_t, std::uint64_t>> in_place_part(const Run& run,
                                                                     const Piece& piece) {
  const std::uint64_t block = run.choice.block;
  const bool makes_calls = run.choice.route != Route::mapped && !run.choice.completes_later;
  const bool tiny = piece.size < least_in_place && run.pieces.size() > 1 && makes_calls;
  if (run.place != 0 || tiny || (piece.address - piece.offset) % block != 0) return {};
  const std::uint64_t end = piece.offset + piece.size;
  if (run.direction == Direction::write) return std::pair(piece.offset, end);
  // A direct read fills whole blocks, which at the edges would spill out of the caller's memory.
  const std::pair body(align_up(piece.offset, block), align_down(end, block));
  return body.first < body.second ? std::optional(body) : std::nullopt;
}

/// Gives each piece to the packer for its way.
class Packers {
 public:
  /// With `keep_order`, the tasks are in the order in which their pieces were added.
  Packers(const TaskLimits& limits, bool keep_order, std::vector<Task>& finished)
      : keep_order_(keep_order),
        staged_(Way::staged, for_workers(limits), finished),
        boxed_(Way::staged, for_boxes(limits), finished),
        in_place_(Way::in_place, for_workers(limits), finished),
        mapped_(Way::mapped, for_windows(limits), finished),
        cufile_(Way::cufile, for_windows(limits), finished) {}

  void add(const Run& run, std::uint32_t index, const Piece& piece) {
    const auto give = [&](Packer& packer, const Piece& part) {
      if (part.size == 0) return;
      if (keep_order_ && std::exchange(latest_, &packer) != &packer) flush();
      packer.add(run, index, part);
    };
    if (!run.patterns.empty()) {
      give(boxed_, piece);
    } else if (run.choice.route == Route::cufile) {
      give(cufile_, piece);
    } else if (run.choice.route == Route::mapped && run.place != 0) {
      give(mapped_, piece);
    } else if (const auto body = in_place_part(run, piece)) {
      give(staged_, slice(piece, piece.offset, body->first));
      give(in_place_, slice(piece, body->first, body->second));
      give(staged_, slice(piece, body->second, piece.offset + piece.size));
    } else {
      give(staged_, piece);
    }
  }

  void flush() {
    for (Packer* packer : {&staged_, &boxed_, &in_place_, &mapped_, &cufile_}) packer->flush();
  }

 private:
  static TaskLimits for_workers(const TaskLimits& limits) {
    return {align_down(limits.bytes, cut_unit), limits.extent_cost};
  }
  // Beside its steps, such a task needs room for a block on either side, and for its table.
  static TaskLimits for_boxes(const TaskLimits& limits) {
    return {std::max(for_workers(limits).bytes, 4 * cut_unit), limits.extent_cost};
  }
  // The extents of such a task are queued together, and so share one round trip.
  static TaskLimits for_windows(const TaskLimits& limits) {
    return {std::max(for_workers(limits).bytes, limits.window_bytes),
            std::min(limits.extent_cost, widest_read_gap)};
  }

  const bool keep_order_;
  Packer staged_;
  Packer boxed_;
  Packer in_place_;
  Packer mapped_;
  Packer cufile_;
  const Packer* latest_ = nullptr;
};

struct PieceOfRun {
  Piece piece;
  std::uint32_t run;
};

/// Chains one file's ascending tasks. Only buffered reads have an opening for each chain.
void link_chains(std::span<Task> tasks, const Run& run, std::uint64_t longest) {
  const bool may_break = run.direction == Direction::read && run.choice.route == Route::buffered;
  std::uint64_t start = tasks.front().extents.front().offset;
  for (std::size_t i = 1; i < tasks.size(); ++i) {
    const Extent& last = tasks[i - 1].extents.back();
    const std::uint64_t offset = tasks[i].extents.front().offset;
    const bool breaks =
        offset >= start + longest || offset > last.offset + last.size + storage::widest_skip;
    tasks[i].chained = !may_break || !breaks;
    if (!tasks[i].chained) start = offset;
  }
}

void plan_in_order(std::span<const Run> runs, const TaskLimits& limits, std::vector<Task>& tasks) {
  std::map<std::pair<Direction, std::uint32_t>, base::LargeVector<PieceOfRun>> files;
  std::uint64_t bytes = 0;
  for (std::uint32_t index = 0; index < runs.size(); ++index) {
    const Run& run = runs[index];
    if (run.choice.bottleneck != storage::Bottleneck::order) continue;
    auto& pieces = files[{run.direction, run.target}];
    for (const Piece& piece : run.pieces) {
      pieces.push_back({piece, index});
      bytes += piece.size;
    }
  }
  for (auto& [file, pieces] : files) {
    sort_by(pieces, [](const PieceOfRun& each) { return each.piece.offset; });
    const std::size_t first = tasks.size();
    Packers packers(limits, /*keep_order=*/true, tasks);
    for (const auto& [piece, index] : pieces) packers.add(runs[index], index, piece);
    packers.flush();
    link_chains(std::span(tasks).subspan(first), runs[pieces.front().run],
                std::max(least_chain, bytes / chains_for_a_read));
  }
}

}  // namespace

std::vector<Task> plan_tasks(std::span<const Run> runs, const TaskLimits& limits) {
  std::vector<Task> tasks;
  plan_in_order(runs, limits, tasks);  // First, as chains take longest.
  Packers packers(limits, /*keep_order=*/false, tasks);
  for (std::uint32_t index = 0; index < runs.size(); ++index) {
    const Run& run = runs[index];
    if (run.choice.bottleneck == storage::Bottleneck::order) continue;
    for (const Piece& piece : run.pieces) packers.add(run, index, piece);
  }
  packers.flush();
  return tasks;
}

}  // namespace headrace::engine
