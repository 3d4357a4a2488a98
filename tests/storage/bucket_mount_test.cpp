// What is decided for a mounted bucket, without one. tests/python/test_mounts.py has real mounts.

#include "storage/local/bucket_mount.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

#include "engine/plan/planner.hpp"
#include "storage/local/policy.hpp"

namespace headrace::storage::local {
namespace {

using engine::Task;

class OnBucketMount final : public Facts {
 public:
  Cached state = Cached::none;
  int questions = 0;

  bool on_bucket_mount() override { return ++questions != 0; }
  Cached cached(const Pattern& /*pattern*/) override { return state; }
  const DirectIo& direct() override { throw std::logic_error("O_DIRECT was tried"); }
  CacheFacts cache_facts(const Pattern& /*pattern*/) override { return {}; }
  cufile::Path cufile_path() override { return cufile::Path::unknown; }
  bool has_gpudirect() override { return false; }
};

engine::Run run_in_order(Direction direction, engine::Pieces pieces, std::uint32_t place = 0,
                         std::uint32_t target = 0) {
  return {target, direction, place, {.bottleneck = Bottleneck::order}, std::move(pieces)};
}

/// The range of each chain, which must ascend.
std::vector<Bounds> chains_of(const std::vector<engine::Run>& runs) {
  std::vector<Bounds> chains;
  for (const Task& task : engine::plan_tasks(runs, {.bytes = 2 * MiB, .extent_cost = 2 * KiB})) {
    if (!task.chained) chains.push_back({task.extents.front().offset, 0});
    for (const Extent& extent : task.extents) {
      EXPECT_GE(extent.offset, chains.back().end);
      chains.back().end = extent.offset + extent.size;
    }
  }
  return chains;
}

TEST(BucketMount, IsAnyFuseTypeNotKnownToGainFromParallelAccess) {
  for (const char* type : {"fuse", "fuse.rclone", "fuse.s3fs", "fuse.gcsfuse", "unknown"}) {
    EXPECT_TRUE(may_be_bucket(type)) << type;
  }
  for (const char* type : {"virtiofs", "fuse.juicefs", "fuse.glusterfs", "fuseblk"}) {
    EXPECT_FALSE(may_be_bucket(type)) << type;
  }
}

TEST(BucketMount, TakesWritesAndUncachedReadsBufferedAndInOrder) {
  OnBucketMount facts;
  for (const Pattern pattern : {Pattern{Direction::write, 1, 1}, Pattern{Direction::write, GiB, 1},
                                Pattern{Direction::read, GiB, 1}}) {
    const Choice choice = choose_route(Route::automatic, pattern, facts);
    EXPECT_EQ(choice.route, Route::buffered);
    EXPECT_EQ(choice.bottleneck, Bottleneck::order);
  }
  facts.state = Cached::all;
  EXPECT_EQ(choose_route(Route::automatic, {Direction::read, GiB, 1}, facts).bottleneck,
            Bottleneck::cores);
}

TEST(BucketMount, IsNoQuestionForASmallRead) {
  OnBucketMount facts;
  choose_route(Route::automatic, {Direction::read, 4 * KiB, 1}, facts);
  EXPECT_EQ(facts.questions, 0);
}

TEST(BucketMount, AWriteIsOneChainForEachFileWhateverItsMemory) {
  const std::vector runs = {
      run_in_order(Direction::write, {{0, 80, GiB, 0}, {GiB, 5 * MiB, 2 * GiB, 1}}),
      run_in_order(Direction::write, {{0, 9 * MiB, 3 * GiB, 2}}, 0, /*target=*/1),
      run_in_order(Direction::write, {{80, GiB - 80, 4 * GiB, 3}}, /*place=*/1)};
  EXPECT_EQ(chains_of(runs), (std::vector<Bounds>{{0, GiB + 5 * MiB}, {0, 9 * MiB}}));
}

TEST(BucketMount, AReadIsAFewLongChains) {
  const auto read = [](engine::Pieces pieces) {
    return chains_of({run_in_order(Direction::read, std::move(pieces))});
  };
  EXPECT_EQ(read({{0, 600 * MiB, GiB, 0}}),
            (std::vector<Bounds>{{0, 512 * MiB}, {512 * MiB, 600 * MiB}}));
  EXPECT_EQ(read({{0, 16 * GiB, GiB, 0}}).size(), 8U);
  EXPECT_EQ(read({{0, 4 * MiB, GiB, 0}, {20 * MiB, 4 * MiB, 2 * GiB, 1}}).size(), 2U);
}

}  // namespace
}  // namespace headrace::storage::local
