#include "engine/plan/planner.hpp"

#include <algorithm>
#include <iterator>
#include <map>
#include <optional>
#include <utility>

#include "engine/plan/packer.hpp"
#include "engine/request/sort.hpp"
#include "engine/workers/parallel_loop.hpp"

namespace headrace::engine {
namespace {

using base::align_down;
using base::align_up;
using storage::Extent;

// Smaller pieces for the host are staged, so that neighbours can share a system call.
constexpr std::uint64_t least_in_place = KiB;
// A few chains at once get more from a store than one connection does. But rclone fetches some
// 50 MiB in vain for each, which made 256 MiB in four chains no faster than in one.
constexpr std::uint64_t least_chain = 512 * MiB;
constexpr std::uint64_t chains_for_a_read = 8;
// Planning this many pieces takes longer than waking a worker, and they fill several tasks.
constexpr std::size_t pieces_for_a_planner = 4096;

Piece slice(const Piece& piece, std::uint64_t from, std::uint64_t to) {
  return {from, to - from, piece.address + (from - piece.offset), piece.entry, piece.target};
}

/// The part of a piece that can move without staging, as offsets in the file.
std::optional<std::pair<std::uint64_t, std::uint64_t>> in_place_part(const Run& run,
                                                                     const Piece& piece) {
  const std::uint64_t block = run.choice.block;
  const bool makes_calls = run.choice.route != Route::mapped && !run.choice.completes_later;
  const bool tiny = piece.size < least_in_place && run.pieces.size() > 1 && makes_calls;
  const std::uint64_t shift = piece.address - piece.offset;
  if (run.place != 0 || tiny || align_down(shift, block) != shift) return {};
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

/// Where one thread's share of the planning ends, and the next one's begins.
struct Cut {
  std::size_t run = 0;
  std::size_t piece = 0;
};

/// Only a run of several shares is cut within.
std::vector<Cut> cut_into_shares(std::span<const Run> runs) {
  std::vector<Cut> cuts;
  std::size_t in_share = 0;
  for (std::size_t index = 0; index < runs.size(); ++index) {
    if (in_share >= pieces_for_a_planner) {
      cuts.push_back({index, 0});
      in_share = 0;
    }
    const std::size_t count = runs[index].pieces.size();
    const std::size_t shares = count / pieces_for_a_planner;
    for (std::size_t i = 1; i < shares; ++i) cuts.push_back({index, count * i / shares});
    in_share += count;
  }
  return cuts;
}

void plan_share(std::span<const Run> runs, Cut from, Cut to, const TaskLimits& limits,
                std::vector<Task>& tasks) {
  Packers packers(limits, /*keep_order=*/false, tasks);
  for (std::size_t index = from.run; index <= to.run && index < runs.size(); ++index) {
    const Run& run = runs[index];
    if (run.choice.bottleneck == storage::Bottleneck::order) continue;
    std::span<const Piece> pieces = run.pieces;
    if (index == to.run) pieces = pieces.first(to.piece);
    if (index == from.run) pieces = pieces.subspan(from.piece);
    for (const Piece& piece : pieces) packers.add(run, static_cast<std::uint32_t>(index), piece);
  }
  packers.flush();
}

}  // namespace

std::vector<Task> plan_tasks(std::span<const Run> runs, const TaskLimits& limits,
                             const Resources& resources) {
  std::vector<Task> tasks;
  plan_in_order(runs, limits, tasks);  // First, as chains take longest.
  const std::vector<Cut> cuts = cut_into_shares(runs);
  const Cut end = {.run = runs.size()};
  if (cuts.empty()) {
    plan_share(runs, {}, end, limits, tasks);
    return tasks;
  }
  std::vector<std::vector<Task>> shares(cuts.size() + 1);
  const auto plan = [&](std::size_t i) {
    plan_share(runs, i == 0 ? Cut() : cuts[i - 1], i == cuts.size() ? end : cuts[i], limits,
               shares[i]);
  };
  for_each_in_parallel(shares.size(), resources, plan, /*least_share=*/1);
  for (std::vector<Task>& share : shares) std::ranges::move(share, std::back_inserter(tasks));
  return tasks;
}

}  // namespace headrace::engine
