// Ways in which a write could be lost, or could cost its neighbours, without a word.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>

#include "base/descriptor.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

class LostWrites : public WithFile<2 * kMiB> {
 protected:
  static std::uint64_t bytes_held(const std::string& name) {
    struct stat status = {};
    EXPECT_EQ(stat(name.c_str(), &status), 0);
    return static_cast<std::uint64_t>(status.st_blocks) * 512;
  }

  const Bytes fresh = random_bytes(kSize, 1);
};

TEST_F(LostWrites, AnAtomicWriteLearnsOfAnErrorAtCloseBeforeItPublishes) {
  for (const bool direct : {false, true}) {
    if (direct && !have_direct()) continue;
    const File file = File::open(
        path,
        {.mode = Mode::write, .route = direct ? Route::direct : Route::buffered, .atomic = true});
    file.write(Span(fresh));
    // It comes through the opening that wrote.
    const IoHook fault(folder.path(), [direct](IoCall& call) {
      if (call.kind == Io::close && call.direct == direct) call.error = EDQUOT;
    });
    EXPECT_IO_ERROR(EDQUOT, file.close(), path);
    EXPECT_BYTES(read_file(path), content);
  }
  EXPECT_EQ(folder.names(), Names{"data"});
}

TEST_F(LostWrites, SyncAndCloseRaiseAFailureThatNobodyHasSeenOnce) {
  const File file = File::open(path, {.mode = Mode::update});
  const IoHook fault = fail_io(path, Io::write, EIO);
  file.write_async(Span(fresh)).wait();
  EXPECT_IO_ERROR(EIO, file.sync(), path);
  EXPECT_NO_THROW(file.sync());
  EXPECT_IO_ERROR(EIO, file.write(Span(fresh)), path);
  EXPECT_NO_THROW(file.sync());
  Batch().write(file, Span(fresh)).submit().wait();
  EXPECT_IO_ERROR(EIO, file.close(), path);
  EXPECT_TRUE(file.closed());
}

TEST_F(LostWrites, ARefusedWriteGivesBackWhatItReserved) {
  NEEDS_DIRECT();
  const std::string empty = folder.put("empty", {});
  const File sparse = File::open(path, {.mode = Mode::update, .route = Route::direct});
  sparse.truncate(2 * kSize);
  sparse.sync();
  const std::uint64_t held = bytes_held(path);
  const Bytes twice = random_bytes(2 * kSize, 2);
  // Over data, over a hole, and beyond the end.
  Batch batch;
  batch.write(sparse, Span(twice), kSize / 2).write({empty, Route::direct}, Span(fresh));
  batch.write({empty, Route::direct}, Span(fresh), 2 * kSize);
  const IoHook full = fail_io(empty, Io::allocate, ENOSPC, 2 * kSize);
  EXPECT_IO_ERROR(ENOSPC, batch.submit().result(), empty);

  EXPECT_LE(bytes_held(empty), kBlock);
  EXPECT_LE(bytes_held(path), held + kBlock);
  EXPECT_TRUE(read_file(empty).empty());
  Bytes expected = content;
  expected.resize(2 * kSize);
  EXPECT_BYTES(read_file(path), expected);
}

class Neighbours : public LostWrites, public testing::WithParamInterface<Route> {
 protected:
  void SetUp() override {
    NEEDS_DIRECT();
    NEEDS_THREADS_AFTER_FORK();
  }

  /// Has one process write every other record by the direct route, and others the rest.
  void check(bool appending, bool inherited) const {
    constexpr std::uint64_t kRecord = 777;
    constexpr std::uint64_t kProcesses = 3;
    constexpr std::uint64_t kRecords = 100 * kProcesses;
    const auto open = [&](Route route) {
      return File::open(path, {.mode = Mode::update, .route = route});
    };
    const File direct = open(Route::direct);
    const File other = GetParam() == Route::direct ? direct : open(GetParam());
    direct.truncate(0);
    direct.truncate(appending ? 0 : kRecords * kRecord);
    std::vector<pid_t> children;
    for (std::uint64_t process = 0; process < kProcesses; ++process) {
      children.push_back(fork());
      if (children.back() != 0) continue;
      alarm(kChildSeconds);
      const File& own = process == 0 ? direct : other;
      const File file = inherited ? own : open(own.route());
      for (std::uint64_t record = process; record < kRecords; record += kProcesses) {
        file.write(Span(fresh).subspan(record * kRecord, kRecord), record * kRecord);
        if (own.route() != Route::direct) usleep(100);  // Or it would be done long before.
      }
      _exit(0);
    }
    for (const pid_t child : children) {
      int status = -1;
      waitpid(child, &status, 0);
      EXPECT_EQ(status, 0);
    }
    EXPECT_BYTES(read_file(path), slice(fresh, 0, kRecords * kRecord));
  }
};
INSTANTIATE_TEST_SUITE_P(, Neighbours, testing::Values(Route::direct, Route::automatic),
                         testing::PrintToStringParamName());

TEST_P(Neighbours, InOtherProcessesAreKeptByTheDirectRoute) {
  for (const bool appending : {false, true}) {
    for (const bool inherited : {false, true}) check(appending, inherited);
  }
}

TEST_F(LostWrites, TheApplicationsOwnLockOnTheFileHoldsNoWriteUp) {
  const base::Descriptor locked(open(path.c_str(), O_RDWR | O_CLOEXEC));
  struct flock whole = {};
  whole.l_type = F_WRLCK;
  ASSERT_EQ(fcntl(locked.get(), F_OFD_SETLK, &whole), 0);
  const Route route = have_direct() ? Route::direct : Route::buffered;
  const File file = File::open(path, {.mode = Mode::update, .route = route});
  EXPECT_EQ(file.write_async(Span(fresh).subspan(0, 100), 1).result(kPatience), 100U);
}

}  // namespace
}  // namespace headrace::test
