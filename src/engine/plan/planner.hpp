#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/kernels/move_segments.hpp"
#include "engine/arrays/box_pattern.hpp"
#include "engine/plan/resources.hpp"
#include "engine/request/piece.hpp"
#include "storage/backend.hpp"

namespace headrace::engine {

using cuda::Segment;
using storage::Direction;

/// Reading this much that nobody wants is cheaper than a second system call.
inline constexpr std::uint64_t widest_read_gap = 2 * KiB;

/// Pieces of one file that go one way, to or from the host or one context.
struct Run {
  std::uint32_t target = 0;
  Direction direction = Direction::read;
  std::uint32_t place = 0;  ///< 0 for the host; otherwise a context's position plus one.
  storage::Choice choice = {};
  Pieces pieces = {};  ///< By ascending offset, none empty.
  /// By a piece's entry. Empty if the pieces are plain copies, and otherwise none of them is.
  std::span<const BoxPattern* const> patterns = {};
};

enum class Way : std::uint8_t {
  in_place,  ///< The backend moves the bytes to or from the caller's host memory.
  staged,    ///< The backend's side is a slot, and segments or boxes join that to the caller's
             ///< memory.
  mapped,    ///< The GPU copies from a mapping of the file.
  cufile,
};

/// What one worker moves at a time. Unless it is staged, its extents lie in the caller's memory.
struct Task {
  /// Consecutive extents that belong to one run.
  struct RunExtents {
    std::uint32_t run;
    std::uint32_t extents;  ///< How many.
  };

  Direction direction = Direction::read;
  std::uint32_t place = 0;
  Way way = Way::in_place;
  bool continues = false;  ///< It begins with the rest of a piece that an earlier task has begun.
  bool chained = false;    ///< It must not reach its file before the last task has finished.
  std::vector<RunExtents> runs = {};
  std::vector<storage::Extent> extents = {};
  std::vector<Segment> segments = {};
  std::vector<cuda::Box> boxes = {};  ///< A task has segments or boxes, never both.
  std::uint32_t filled = 0;           ///< The bytes of its slot that the extents may touch.
  std::uint64_t payload = 0;
};

/// How much goes into a task. Its work is counted in bytes, so that tasks take about equal time.
struct TaskLimits {
  std::uint64_t bytes = 0;        ///< At least 64 KiB, the largest block.
  std::uint64_t extent_cost = 0;  ///< What a further system call counts for.
  /// For the GPU's own routes, whose tasks have one file: the most of it that each may span.
  std::uint64_t window_bytes = 0;
};

/// What a further segment counts for. It leaves room in the slot for the scatter kernel's table.
inline constexpr std::uint64_t segment_cost = 256;

/// A task that has less than this part of its limit left takes no further file.
inline constexpr std::uint64_t spare_part_of_task = 8;

/// Cuts large pieces and packs small ones into tasks, joining neighbours. Does no I/O. Workers
/// help with many pieces, but the tasks do not depend on `resources`.
///
/// A file whose bottleneck is order gets tasks of its own, which ascend whatever their memory, and
/// are chained. A write is one chain. A read may be several, each a long range.
std::vector<Task> plan_tasks(std::span<const Run> runs, const TaskLimits& limits,
                             const Resources& resources = {});

}  // namespace headrace::engine
