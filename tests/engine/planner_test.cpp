// The planner and the grouping for streams do no I/O, so their plans are checked against a model.

#include "engine/plan/planner.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>
#include <random>

#include "engine/arrays/array_plan.hpp"
#include "engine/plan/tuning.hpp"
#include "engine/request/sort.hpp"
#include "engine/stream/task_groups.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {
namespace {

using Runs = std::vector<engine::Run>;

constexpr std::uint64_t kMemory = std::uint64_t{1} << 40;
constexpr TaskLimits kLimits = {.bytes = 2 * MiB, .extent_cost = 2 * KiB, .window_bytes = 8 * MiB};

engine::Run run_of(Pieces pieces, Route route = Route::buffered, std::uint32_t place = 1,
                   Direction direction = Direction::read) {
  return {.direction = direction,
          .place = place,
          .choice = {.route = route, .block = route == Route::direct ? 4096U : 1U},
          .pieces = std::move(pieces)};
}

std::vector<Task> plan(engine::Run run) { return plan_tasks(Runs{std::move(run)}, kLimits); }

/// Which bytes of which run lie at which addresses, with neighbours joined.
class Coverage {
 public:
  void add(std::uint32_t run, std::uint64_t offset, std::uint64_t address, std::uint64_t size) {
    EXPECT_TRUE(parts_.try_emplace(address, Part{run, offset, size}).second) << "moved twice";
  }

  auto joined() const {
    std::vector<std::array<std::uint64_t, 4>> result;
    for (const auto& [address, part] : parts_) {
      if (!result.empty()) {
        auto& [last_address, run, offset, size] = result.back();
        if (last_address + size == address && run == part.run && offset + size == part.offset) {
          size += part.size;
          continue;
        }
      }
      result.push_back({address, part.run, part.offset, part.size});
    }
    return result;
  }

 private:
  struct Part {
    std::uint32_t run;
    std::uint64_t offset;
    std::uint64_t size;
  };
  std::map<std::uint64_t, Part> parts_;
};

struct Placed {
  std::uint32_t run;
  storage::Extent extent;
};

/// Appends a task's extents, moved by `shift`, and checks what the backend relies on.
void place(const Runs& runs, const Task& task, std::uint64_t shift, std::uint64_t room,
           std::vector<Placed>& placed) {
  auto extent = task.extents.begin();
  for (const Task::RunExtents& part : task.runs) {
    const std::uint64_t block = runs[part.run].choice.block;
    for (std::uint32_t i = 0; i < part.extents; ++i, ++extent) {
      storage::Extent moved = *extent;
      moved.at += shift;
      EXPECT_EQ(moved.at % block, moved.offset % block);
      if (task.direction == Direction::read) {
        EXPECT_EQ(moved.offset % block, 0U);
      }
      if (task.way == Way::staged) {
        EXPECT_LE(base::align_up(moved.at + moved.size, block), room);
        if (!placed.empty()) {
          const auto& [run, last] = placed.back();
          const bool padded = task.direction == Direction::read;
          EXPECT_GE(moved.at,
                    base::align_up(last.at + last.size, padded ? runs[run].choice.block : 1));
        }
      } else if (task.direction == Direction::read) {
        EXPECT_EQ(moved.size % block, 0U) << "a direct read would overrun the caller's memory";
      }
      placed.push_back({part.run, moved});
    }
  }
}

void cover(std::span<const Segment> segments, const std::vector<Placed>& placed,
           Coverage& coverage) {
  for (const Segment& segment : segments) {
    std::uint64_t covered = 0;
    for (const auto& [run, extent] : placed) {
      const std::uint64_t from = std::max<std::uint64_t>(segment.at, extent.at);
      const std::uint64_t to =
          std::min<std::uint64_t>(segment.at + segment.size, extent.at + extent.size);
      if (from >= to) continue;
      coverage.add(run, extent.offset + from - extent.at, segment.address + from - segment.at,
                   to - from);
      covered += to - from;
    }
    EXPECT_EQ(covered, segment.size);
  }
}

Runs random_runs(std::mt19937_64& random, Coverage& wanted) {
  const auto below = [&](std::uint64_t limit) { return random() % limit; };
  constexpr std::array routes = {Route::buffered, Route::direct, Route::mapped, Route::cufile};
  Runs runs(1 + below(4));
  std::uint64_t address = kMemory;
  for (std::uint32_t index = 0; index < runs.size(); ++index) {
    const bool reads = below(2) == 0;
    engine::Run& run = runs[index] = run_of({}, routes[below(reads ? 4 : 2)], below(3) == 0 ? 0 : 1,
                                            reads ? Direction::read : Direction::write);
    std::uint64_t offset = below(2) * 5 * GiB;
    for (std::uint64_t count = 1 + below(40); count > 0; --count) {
      const std::uint64_t size =
          below(8) == 0 ? 4096 * (1 + below(512)) : 1 + below(std::uint64_t{1} << below(24));
      offset += below(2) * below(std::uint64_t{1} << below(22));
      address += below(2) * below(5000);
      if (below(4) == 0) address += (offset - address) % 4096;
      run.pieces.push_back({offset, size, address, index});
      wanted.add(index, offset, address, size);
      address += size;
      offset += reads && below(4) == 0 ? below(size) : size;  // Sources may overlap.
    }
  }
  return runs;
}

TEST(Planner, RandomPlansMoveEveryByteOnceAndStayInTheirSlots) {
  for (std::uint64_t seed = 0; seed < 400 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937_64 random(seed);
    Coverage wanted;
    const Runs runs = random_runs(random, wanted);
    const TaskLimits limits = {(64 * KiB) << (random() % 7), (2 * KiB) << (random() % 6), 8 * MiB};
    const std::vector<Task> tasks = plan_tasks(runs, limits);

    Coverage by_tasks;
    Coverage by_groups;
    for (const Task& task : tasks) {
      std::vector<Placed> placed;
      place(runs, task, 0, task.filled, placed);
      EXPECT_LE(task.filled, limits.bytes);
      cover(task.segments, placed, by_tasks);
      std::uint64_t payload = 0;
      for (const auto& [run, extent] : placed) {
        payload += extent.payload;
        if (task.way == Way::staged) continue;
        for (Coverage* coverage : {&by_tasks, &by_groups})
          coverage->add(run, extent.offset, extent.at, extent.size);
      }
      EXPECT_EQ(payload, task.payload);
    }
    EXPECT_EQ(by_tasks.joined(), wanted.joined());

    const std::uint64_t budget = random() % 2 == 0 ? 32 * MiB : 256 * MiB;
    const TaskGroups grouped = group_tasks(tasks, budget);
    EXPECT_LE(grouped.buffers * grouped.buffer_bytes, memory::stream_share(budget));
    for (const TaskGroup& group : grouped.groups) {
      std::vector<Placed> placed;
      for (const auto& [task, at] : group.members)
        place(runs, *task, at, group.whole.filled, placed);
      EXPECT_LE(group.whole.filled, grouped.buffer_bytes);
      cover(group.whole.segments, placed, by_groups);
    }
    EXPECT_EQ(by_groups.joined(), wanted.joined());
  }
}

TEST(Planner, ThreadsThatShareManyPiecesPlanEachOnce) {
  Runs runs;
  Coverage wanted;
  std::uint64_t address = kMemory;
  for (const std::uint64_t count : {3U, 13'001U, 4095U, 1U, 4096U, 8192U, 2U}) {
    const auto index = static_cast<std::uint32_t>(runs.size());
    engine::Run& run = runs.emplace_back(run_of({}, Route::buffered, /*place=*/0));
    for (std::uint64_t i = 0; i < count; ++i, address += 8 * KiB) {
      run.pieces.push_back({i * 16 * KiB, 4 * KiB, address, index});
      wanted.add(index, i * 16 * KiB, address, 4 * KiB);
    }
  }
  Coverage planned;
  for (const Task& task : plan_tasks(runs, kLimits, {.cores = 4})) {
    std::vector<Placed> placed;
    place(runs, task, 0, task.filled, placed);
    for (const auto& [run, extent] : placed)
      planned.add(run, extent.offset, extent.at, extent.size);
  }
  EXPECT_EQ(planned.joined(), wanted.joined());
}

TEST(Planner, GivesEachFileOfAPagedCacheToOneTask) {
  for (const std::uint64_t pages : {16U, 32U, 64U}) {
    Runs runs(512, run_of({}, Route::buffered, 1, Direction::write));
    for (std::uint64_t i = 0; i < runs.size() * pages; ++i) {
      runs[i / pages].pieces.push_back({i % pages * 32 * KiB, 32 * KiB, kMemory + (i * MiB), 0});
    }
    std::size_t parts = 0;
    for (const Task& task : plan_tasks(runs, tune(runs, {.cores = 16}, false).limits)) {
      parts += task.runs.size();
    }
    EXPECT_EQ(parts, runs.size()) << pages;
  }
}

TEST(Planner, CutsALongPieceIntoWholeTasks) {
  const auto tasks = plan(run_of({{0, 8 * MiB, kMemory, 0}}));
  ASSERT_EQ(tasks.size(), 4U);
  for (const Task& task : tasks) EXPECT_EQ(task.payload, 2 * MiB);
}

TEST(Planner, ReadsAcrossANarrowGapButNeverWritesAcrossOne) {
  const Pieces pieces = {{0, 100, kMemory, 0}, {200, 100, kMemory + 100, 0}};
  EXPECT_EQ(plan(run_of(pieces)).at(0).extents.size(), 1U);
  EXPECT_EQ(plan(run_of(pieces, Route::buffered, 1, Direction::write)).at(0).extents.size(), 2U);
}

TEST(Planner, NeverJoinsTheMemoryOfTwoSpans) {
  const auto segments = [](std::uint32_t second_entry) {
    return plan(run_of({{0, 4096, kMemory, 0}, {4096, 4096, kMemory + 4096, second_entry}}))
        .at(0)
        .segments.size();
  };
  EXPECT_EQ(segments(0), 1U);
  EXPECT_EQ(segments(1), 2U);
}

TEST(Planner, StagesOnlyTheEdgesOfADirectReadToAlignedHostMemory) {
  std::map<Way, std::uint64_t> bytes;
  for (const Task& task : plan(run_of({{100, MiB, kMemory + 100, 0}}, Route::direct, 0)))
    bytes[task.way] += task.payload;
  EXPECT_EQ(bytes,
            (std::map<Way, std::uint64_t>{{Way::in_place, MiB - 4096}, {Way::staged, 4096}}));
}

TEST(Planner, KeepsSparseRangesOfAMappingInSeparateWindows) {
  EXPECT_EQ(
      plan(run_of({{0, 10, kMemory, 0}, {MiB, 10, kMemory + 10, 0}, {GiB, 10, kMemory + 20, 0}},
                  Route::mapped))
          .size(),
      2U);
}

TEST(TaskGroups, CopiesALongPieceOnceForEachBuffer) {
  const auto tasks = plan(run_of({{0, GiB, kMemory, 0}}));
  const TaskGroups grouped = group_tasks(tasks, 256 * MiB);
  EXPECT_EQ(grouped.groups.size(), GiB / memory::stream_block_bytes);
  for (const TaskGroup& group : grouped.groups) EXPECT_EQ(group.whole.segments.size(), 1U);
}

TEST(TaskGroups, JoinNoTasksBetweenWhichOneIsMissing) {
  auto tasks = plan(run_of({{0, 64 * MiB, kMemory, 0}}));
  tasks.erase(tasks.begin() + 1);
  const TaskGroups grouped = group_tasks(tasks, 256 * MiB);
  const auto& segments = grouped.groups.front().whole.segments;
  ASSERT_EQ(segments.size(), 2U);
  EXPECT_EQ(segments[0].size, 2 * MiB);
  EXPECT_EQ(segments[1].address, kMemory + (4 * MiB));
}

TEST(TaskGroups, OfACastAreFewEvenIfBlocksAreAsLargeAsTasks) {
  const DType from = DType::parse("float32");
  const Transform cast = {.element_size = 4, .cast = {{from, DType::parse("float16")}}};
  const PieceGrid grid =
      plan_array({{MiB}, 128, {4}, 0, {2}}, cast, Direction::read, kMemory).front();
  const std::array patterns = {grid.pattern.get()};
  engine::Run run = run_of({grid.first}, Route::direct);
  run.choice.block = 64 * KiB;
  run.patterns = patterns;
  EXPECT_LE(plan_tasks(Runs{run}, {.bytes = 64 * KiB}).size(), 64U);
}

TEST(SortBy, AgreesWithTheStandardSort) {
  std::mt19937_64 random(1);
  for (const std::uint64_t mask : {0xFULL, 0xFFFFF000ULL, 0x8000000000000001ULL, ~0ULL}) {
    for (const std::size_t count : {0U, 1U, 100U, 5000U}) {
      std::vector<std::uint64_t> keys(count);
      for (std::uint64_t& key : keys) key = random() & mask;
      auto expected = keys;
      std::sort(expected.begin(), expected.end());
      sort_by(keys, [](std::uint64_t key) { return key; });
      EXPECT_EQ(keys, expected);
    }
  }
}

}  // namespace
}  // namespace headrace::engine
