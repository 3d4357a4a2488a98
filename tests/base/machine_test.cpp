#include "base/machine.hpp"

#include <gtest/gtest.h>

#include <fstream>

#include "support/folder.hpp"

namespace headrace::test {
namespace {

class ControlGroups : public testing::Test {
 protected:
  void put(const std::string& name, const char* text) const {
    std::filesystem::create_directories((root / name).parent_path());
    std::ofstream(root / name) << text << '\n';
  }

  const Folder folder;
  const std::filesystem::path root = folder.path("cgroup");
};

TEST_F(ControlGroups, TheTightestAncestorCounts) {
  put("cpu.max", "max 100000");
  put("pod/cpu.max", "250000 100000");
  put("pod/memory.max", "max");
  put("pod/job/cpu.max", "800000 100000");
  put("pod/job/memory.max", "1048576");
  const auto limits = base::read_group_limits(root, "0::/pod/job\n");
  EXPECT_EQ(limits.cores, 3U);
  EXPECT_EQ(limits.memory.value().available, 1048576U);
}

TEST_F(ControlGroups, AContainerOfTheFirstVersionSeesItsOwnAtTheRoot) {
  put("cpu,cpuacct/cpu.cfs_quota_us", "200000");
  put("cpu,cpuacct/cpu.cfs_period_us", "100000");
  EXPECT_EQ(base::read_group_limits(root, "5:pids:/a\n4:cpu,cpuacct:/docker/a\n").cores, 2U);
}

TEST_F(ControlGroups, WhatSiblingsUseCountsButTheCacheDoesNot) {
  put("pod/memory.max", "1000");
  put("pod/memory.current", "950");
  put("pod/memory.stat",
      "anon 600\nfile 350\nshmem 50\nfile_dirty 20\nfile_writeback 5\ninactive_file 100\n"
      "active_file 200");
  put("pod/job/memory.max", "800");
  put("pod/job/memory.current", "100");
  const auto memory = base::read_group_limits(root, "0::/pod/job\n").memory.value();
  EXPECT_EQ(memory.available, 350U);
  EXPECT_EQ(memory.dirty, 25U);

  put("pod/job/memory.high", "300");
  EXPECT_EQ(base::read_group_limits(root, "0::/pod/job\n").memory.value().available, 200U);
  put("pod/job/memory.current", "301");
  EXPECT_EQ(base::read_group_limits(root, "0::/pod/job\n").memory.value().available, 0U);
}

TEST_F(ControlGroups, TheFirstVersionTellsOfHiddenAncestors) {
  put("memory/memory.limit_in_bytes", "9223372036854771712");
  put("memory/memory.usage_in_bytes", "700");
  put("memory/memory.stat",
      "dirty 1\nactive_file 2\nhierarchical_memory_limit 1000\ntotal_dirty 30\n"
      "total_inactive_file 100\ntotal_active_file 200");
  const auto memory = base::read_group_limits(root, "4:memory:/docker/a\n").memory.value();
  EXPECT_EQ(memory.available, 600U);
  EXPECT_EQ(memory.dirty, 30U);
}

TEST_F(ControlGroups, NoQuotaIsNoLimit) {
  put("memory/memory.limit_in_bytes", "9223372036854771712");
  put("cpu/cpu.cfs_quota_us", "-1");
  put("cpu/cpu.cfs_period_us", "100000");
  const auto limits = base::read_group_limits(root, "5:memory:/\n4:cpu:/\n0::/missing\n");
  EXPECT_EQ(limits.cores, std::nullopt);
  EXPECT_FALSE(limits.memory);
}

}  // namespace
}  // namespace headrace::test
