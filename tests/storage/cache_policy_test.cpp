#include "storage/local/cache_policy.hpp"

#include <gtest/gtest.h>

#include <array>

#include "storage/local/backlog.hpp"

namespace headrace::storage::local {
namespace {

class CachePolicy : public testing::Test {
 protected:
  Caching read(std::uint64_t bytes) const {
    return choose_caching({Direction::read, bytes, 1}, facts);
  }
  Caching write(std::uint64_t bytes) const {
    return choose_caching({Direction::write, bytes, 1}, facts);
  }

  CacheFacts facts = {.allowed = true,
                      .memory = {.available = 16 * GiB},
                      .on_local_disk = true,
                      .can_start_write_back = true};
};

TEST_F(CachePolicy, AFileFitsInHalfTheAvailableMemory) {
  facts.file_size = 8 * GiB;
  EXPECT_EQ(read(MiB), Caching::afterwards);
  EXPECT_EQ(write(MiB), Caching::write_through);
  facts.was_read = true;
  EXPECT_EQ(read(MiB), Caching::at_once);
  ++facts.file_size;
  EXPECT_EQ(read(MiB), Caching::never);
  EXPECT_EQ(write(MiB), Caching::never);
}

TEST_F(CachePolicy, AWriteFitsBesideWhatIsDirty) {
  EXPECT_EQ(write(2 * GiB), Caching::write_through);
  facts.memory.dirty = 1;
  EXPECT_EQ(write(2 * GiB), Caching::never);
  EXPECT_EQ(read(2 * GiB), Caching::afterwards);
}

TEST_F(CachePolicy, OnlyLargeFilesAreWrittenBackEarly) {
  EXPECT_EQ(write(32 * MiB - 1), Caching::at_once);
  EXPECT_EQ(write(32 * MiB), Caching::write_through);
  facts.can_start_write_back = false;
  EXPECT_EQ(write(32 * MiB - 1), Caching::at_once);
  EXPECT_EQ(write(32 * MiB), Caching::never);
}

TEST_F(CachePolicy, AtomicWritesAndThoseToServersAreNotCached) {
  facts.is_atomic = true;
  EXPECT_EQ(write(MiB), Caching::never);
  facts.is_atomic = facts.on_local_disk = false;
  EXPECT_EQ(write(MiB), Caching::never);
}

TEST_F(CachePolicy, TheSettingStopsAll) {
  facts.allowed = false;
  EXPECT_EQ(read(MiB), Caching::never);
  EXPECT_EQ(write(MiB), Caching::never);
}

FileRange range_in(std::uint64_t inode, std::uint64_t start, std::uint64_t end) {
  return {{.identity = {1, inode}}, "name", {start, end}};
}

TEST(Backlog, JoinsSplitsAndCountsEachByteOnce) {
  Backlog backlog;
  EXPECT_EQ(backlog.add(range_in(1, 10, 20)), 10U);
  EXPECT_EQ(backlog.add(range_in(1, 30, 40)), 10U);
  EXPECT_EQ(backlog.add(range_in(1, 15, 30)), 10U);
  EXPECT_EQ(backlog.add(range_in(1, 12, 38)), 0U);
  EXPECT_EQ(backlog.remove({1, 1}, {18, 22}), 4U);
  EXPECT_EQ(backlog.remove({1, 1}, {18, 22}), 0U);
  EXPECT_EQ(backlog.bytes(), 26U);
  const FileVersion file = range_in(1, 0, 0).file;
  EXPECT_EQ(backlog.count(file, std::array<std::uint64_t, 4>{10, 17, 22, 39}), 4U);
  EXPECT_EQ(backlog.count(file, std::array<std::uint64_t, 4>{9, 18, 21, 40}), 0U);
  for (const Bounds expected : {Bounds{10, 16}, Bounds{16, 18}, Bounds{22, 32}, Bounds{32, 40}}) {
    EXPECT_EQ(backlog.take(16).range, expected);
  }
  EXPECT_TRUE(backlog.empty());
}

TEST(Backlog, KeepsOneVersionOfAFile) {
  Backlog backlog;
  const FileRange old = range_in(1, 0, 10);
  FileRange changed = range_in(1, 20, 25);
  ++changed.file.modified_nanoseconds;
  backlog.add(old);
  EXPECT_EQ(backlog.count(changed.file, std::array<std::uint64_t, 1>{0}), 0U);
  backlog.add(changed);
  EXPECT_EQ(backlog.forget(old.file), 0U);
  EXPECT_EQ(backlog.bytes(), 5U);
}

TEST(Backlog, StaysBoundedByForgettingTheOldestFiles) {
  Backlog backlog;
  for (std::uint64_t inode = 0; inode <= Backlog::most_files; ++inode) {
    backlog.add(range_in(inode, 0, 1));
  }
  EXPECT_EQ(backlog.take(1).file.identity.inode, 1U);
  backlog.shrink_to(1);
  EXPECT_EQ(backlog.take(1).file.identity.inode, Backlog::most_files);
  for (std::uint64_t index = 0; index <= Backlog::most_ranges; ++index) {
    backlog.add(range_in(1, 2 * index, 2 * index + 1));
  }
  EXPECT_LE(backlog.bytes(), Backlog::most_ranges);
}

}  // namespace
}  // namespace headrace::storage::local
