#include <fcntl.h>

#include <filesystem>
#include <thread>

#include "base/counters.hpp"
#include "storage/local/file_system.hpp"
#include "storage/local/handle.hpp"
#include "support/descriptors.hpp"
#include "support/range_list.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

#define NEEDS_LOCAL_DISK()                                                                  \
  SKIP_UNLESS(storage::local::Handle::open_for_reading(path).file_system().is_local_disk(), \
              "TMPDIR is not on a local disk")

/// A transfer that stays in flight until it is released, and so keeps warming from starting.
struct Busy {
  explicit Busy(const Folder& folder)
      : file(File::open(folder.put("busy", out))),
        hold(file.location(), Io::read),
        future(file.read_async(Span(out))) {}
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;
  ~Busy() { hold.release(); }

  Bytes out = Bytes(kBlock);
  File file;
  HoldIo hold;
  Future future;
};

class AutoRoute : public WithFile<16 * kMiB> {
 protected:
  void SetUp() override {
    NEEDS_DIRECT();
    page_cache::evict(path);
  }

  /// Runs the batch, and checks its report against the calls that it made.
  Report run(const Batch& batch) const {
    const IoLog log(path);
    const Future future = batch.submit();
    future.result();
    const Report& report = future.report();
    EXPECT_EQ(report.routes.contains(Route::direct), log.direct_bytes() > 0);
    EXPECT_EQ(report.routes.contains(Route::buffered), log.buffered_bytes() > 0);
    return report;
  }

  Report read(std::uint64_t size, std::uint64_t offset = 0) const {
    Report report = run(Batch().read(path, memory.span(0, size), offset));
    EXPECT_BYTES(memory.bytes(0, size), slice(content, offset, size));
    return report;
  }

  RouteBytes read_ranges(const RangeList& list) const {
    return run(Batch().read_ranges(path, memory.span(), list.ranges())).routes;
  }

  RouteBytes write(std::uint64_t size, std::uint64_t offset) const {
    return run(Batch().write(path, memory.span(0, size), offset)).routes;
  }

  static RouteBytes direct(std::uint64_t size) { return {{Route::direct, size}}; }
  static RouteBytes buffered(std::uint64_t size) { return {{Route::buffered, size}}; }

  const Memory memory{MemoryKind::pageable, kSize};
};

TEST_F(AutoRoute, LargeUncachedReadsAreDirect) {
  const config::Scope cold{{"warm_cache", "off"}};
  EXPECT_EQ(read(kMiB).routes, direct(kMiB));
  const Report report = read(5 * kMiB + 1, 2 * kMiB + 1);
  EXPECT_EQ(report.routes, direct(5 * kMiB + 1));
  ASSERT_EQ(report.reasons.size(), 1U);
  EXPECT_TRUE(mentions(report.reasons[0], {"direct: ", "page cache"}));
  EXPECT_EQ(cached_pages(path), 0U);
}

TEST_F(AutoRoute, SmallReadsAreBuffered) { EXPECT_EQ(read(kMiB - 1).routes, buffered(kMiB - 1)); }

TEST_F(AutoRoute, CachedReadsAreBuffered) {
  read_file(path);
  const Report report = read(kSize);
  EXPECT_EQ(report.routes, buffered(kSize));
  ASSERT_EQ(report.reasons.size(), 1U);
  EXPECT_TRUE(mentions(report.reasons[0], {"buffered: ", "page cache"}));
}

TEST_F(AutoRoute, ThinRangesAreBufferedAndThickOnesDirect) {
  const config::Scope cold{{"warm_cache", "off"}};
  EXPECT_EQ(read_ranges(RangeList::strided(8, 256 * kKiB, kMiB)), direct(2 * kMiB));
  EXPECT_EQ(read_ranges(RangeList::strided(8, 255 * kKiB, kMiB)), buffered(2040 * kKiB));
}

TEST_F(AutoRoute, APartlyCachedFileIsReadCorrectly) {
  write_at(path, 0, slice(content, 0, kSize / 2));
  EXPECT_EQ(read(kSize - 1, 1).bytes, kSize - 1);
}

TEST_F(AutoRoute, WarmingWaitsForEveryTransfer) {
  NEEDS_LOCAL_DISK();
  const Busy busy(folder);
  EXPECT_EQ(read(kSize).routes, direct(kSize));
  std::this_thread::sleep_for(6 * kMoment);
  EXPECT_EQ(cached_pages(path), 0U);
  EXPECT_GE(stats().bytes_to_warm, kSize);
  EXPECT_EQ(open_descriptors(folder), 1U) << "only the held transfer's";
  busy.hold.release();
  EXPECT_EVENTUALLY(stats().bytes_to_warm == 0);
  EXPECT_EQ(cached_pages(path), page_cache::resident(path).total_pages);
}

TEST_F(AutoRoute, ARangeThatIsReadAgainBeforeItIsWarmFillsTheCache) {
  const Busy busy(folder);
  EXPECT_EQ(read(kSize).routes, direct(kSize));
  EXPECT_EQ(read(kSize).routes, buffered(kSize));
  EXPECT_GT(cached_pages(path), 0U);
  page_cache::evict(path);
  EXPECT_EQ(read(kSize).routes, direct(kSize));
}

TEST_F(AutoRoute, EvictingARangeCancelsItsWarming) {
  NEEDS_LOCAL_DISK();
  const Busy busy(folder);
  read(kSize);
  page_cache::evict(path, {4 * kMiB, 8 * kMiB});
  busy.hold.release();
  EXPECT_EVENTUALLY(stats().bytes_to_warm == 0);
  EXPECT_EQ(page_cache::resident(path, {4 * kMiB, 8 * kMiB}).cached_pages, 0U);
  EXPECT_EQ(2 * cached_pages(path), page_cache::resident(path).total_pages);
}

TEST_F(AutoRoute, AFileThatIsChangedOrReplacedIsNotWarmed) {
  NEEDS_LOCAL_DISK();
  const std::string replaced = folder.put_uncached("replaced", content);
  const Busy busy(folder);
  read(kSize);
  File::open(replaced).read(memory.span());
  std::filesystem::resize_file(path, kSize / 2);
  std::filesystem::rename(folder.put_uncached("new", content), replaced);
  busy.hold.release();
  EXPECT_EVENTUALLY(stats().bytes_to_warm == 0);
  EXPECT_EQ(cached_pages(path) + cached_pages(replaced), 0U);
}

TEST_F(AutoRoute, WarmingLeavesTheProcessItsLocks) {
  NEEDS_LOCAL_DISK();
  const Busy busy(folder);
  const File file = File::open(path);
  file.read(memory.span());
  const base::Descriptor own(::open(path.c_str(), O_RDWR | O_CLOEXEC));
  ASSERT_EQ(lockf(own.get(), F_TLOCK, 100), 0);
  busy.hold.release();
  EXPECT_EVENTUALLY(stats().bytes_to_warm == 0);
  in_forked_child([&] { EXPECT_NE(lockf(own.get(), F_TEST, 100), 0); });
  ASSERT_EQ(lockf(own.get(), F_ULOCK, 100), 0);
  EXPECT_EVENTUALLY(open_descriptors(folder) == 4) << "the file's two, ours and the busy one";
}

TEST_F(AutoRoute, ExitDoesNotWaitForWarming) {
  NEEDS_LOCAL_DISK();
  in_fresh_process([&] {
    ++base::counters().in_flight;  // So warming could never end.
    read(kSize);
    EXPECT_EQ(stats().bytes_to_warm, kSize);
  });
}

TEST_F(AutoRoute, AForkedChildHasNothingToWarm) {
  const Busy busy(folder);
  read(kSize);
  in_forked_child([&] {
    EXPECT_EQ(stats().bytes_to_warm, 0U);
    page_cache::evict(path);
  });
}

TEST_F(AutoRoute, OnePassInSeveralReadsStaysDirect) {
  for (std::uint64_t at = 0; at < kSize; at += 4 * kMiB) {
    EXPECT_EQ(read(4 * kMiB, at).routes, direct(4 * kMiB));
  }
}

TEST_F(AutoRoute, LargeWritesThatFitAreCached) {
  NEEDS_LOCAL_DISK();
  EXPECT_EQ(write(4 * kMiB, kSize), buffered(4 * kMiB));
  const auto [cached, total] = page_cache::resident(path, {kSize});
  EXPECT_EQ(cached, total);
}

TEST_F(AutoRoute, ALargeWriteWithoutRoomChangesNothing) {
  const IoHook full = fail_io(path, Io::allocate, ENOSPC);
  EXPECT_IO_ERROR(ENOSPC, write(4 * kMiB, kSize - kMiB), path);
  EXPECT_BYTES(read_file(path), content);
}

TEST_F(AutoRoute, WithoutWarmingLargeUncachedWritesAreDirect) {
  const config::Scope cold{{"warm_cache", "off"}};
  EXPECT_EQ(write(kMiB, 0), direct(kMiB));
  EXPECT_EQ(write(4 * kMiB, kSize), direct(4 * kMiB));
  EXPECT_EQ(cached_pages(path), 0U);
}

TEST_F(AutoRoute, TheEdgesOfAWriteAreBufferedAndNeverRewritten) {
  const config::Scope cold{{"warm_cache", "off"}};
  const IoLog log(path);
  RouteBytes routes = write(5 * kMiB, 100);
  EXPECT_GT(routes[Route::buffered], 0U);
  EXPECT_GE(routes[Route::direct], 5 * kMiB - 128 * kKiB);
  // Another process may be writing the other bytes of those blocks.
  EXPECT_EQ(log.count(Io::read), 0U);
  EXPECT_EQ(log.direct_bytes() + log.buffered_bytes(), 5 * kMiB);
}

TEST_F(AutoRoute, SmallOrCachedWritesAreBuffered) {
  EXPECT_EQ(write(kMiB - kBlock, 0), buffered(kMiB - kBlock));
  read_file(path);
  EXPECT_EQ(write(4 * kMiB, 4 * kMiB), buffered(4 * kMiB));
}

}  // namespace
}  // namespace headrace::test
