#include <atomic>
#include <future>
#include <mutex>
#include <optional>
#include <set>
#include <thread>

#include "support/descriptors.hpp"
#include "support/held_read.hpp"

namespace headrace::test {
namespace {

/// Expects `call` to return only after `hold` has been released.
void expect_to_wait_for(const HoldIo& hold, const std::function<void()>& call) {
  auto returned = std::async(std::launch::async, call);
  EXPECT_EQ(returned.wait_for(kMoment), std::future_status::timeout);
  hold.release();
  returned.get();
}

using Leftovers = WithFile<kBlock>;

// NOLINTBEGIN(bugprone-use-after-move,clang-analyzer-cplusplus.Move)
TEST_F(Leftovers, AMovedFileIsClosed) {
  File file = File::open(path, {.mode = Mode::update});
  const File taken = std::move(file);
  Bytes out(kSize);
  EXPECT_TRUE(file.closed());
  EXPECT_EQ(file.location(), "");
  EXPECT_ERROR(InvalidArgument, file.size(), "moved");
  EXPECT_ERROR(InvalidArgument, file.read(out), "moved");
  EXPECT_ERROR(InvalidArgument, file.sync(), "moved");
  EXPECT_ERROR(InvalidArgument, file.truncate(0), "moved");
  EXPECT_ERROR(InvalidArgument, Batch().read(file, out), "moved");
  file.close();
  file.discard();
  EXPECT_EQ(taken.read(out), kSize);
}

TEST_F(Leftovers, AMovedBufferIsClosed) {
  Buffer first = Buffer::empty({8});
  Buffer second = std::move(first);
  EXPECT_ERROR(InvalidArgument, File::open(path).read(first), "closed");
  first = std::move(second);
  EXPECT_EQ(second.data(), nullptr);
  EXPECT_TRUE(second.closed());
  EXPECT_EQ(File::open(path).read(first), 8U);
}

TEST_F(Leftovers, AMovedIpcHandleIsClosed) {
  IpcHandle handle = IpcHandle::from_raw({}, 16);
  const IpcHandle taken = std::move(handle);
  EXPECT_ERROR(InvalidArgument, handle.open(), "closed");
  EXPECT_EQ(handle.offset(), 0U);
  handle.close();
  EXPECT_FALSE(taken.closed());
}

TEST_F(Leftovers, AMovedLocationStaysAsItWas) {
  Location location(path);
  const Location taken = std::move(location);
  EXPECT_EQ(location.name(), taken.name());
  EXPECT_EQ(location.open().size(), kSize);
}
// NOLINTEND(bugprone-use-after-move,clang-analyzer-cplusplus.Move)

TEST_F(Leftovers, TheReportOfATemporaryFutureOutlivesIt) {
  static_assert(std::is_same_v<decltype(Batch().submit().report()), Report>);
  Bytes out(kSize);
  const Report& report = Batch().read(path, out).submit().report();
  EXPECT_EQ(report.piece_bytes, std::vector<std::uint64_t>{kSize});
}

using Lifetime = WithHeldRead;

TEST_F(Lifetime, DestroyingAFutureThatBorrowsMemoryWaits) {
  std::optional<Future> future = start();
  expect_to_wait_for(hold, [&] { future.reset(); });
  EXPECT_BYTES(memory.bytes(), content);
}

TEST_F(Lifetime, AssigningOverSuchAFutureWaits) {
  Future future = start();
  expect_to_wait_for(hold, [&] { future = Batch().submit(); });
  EXPECT_BYTES(memory.bytes(), content);
}

TEST_F(Lifetime, OneBorrowedSpanMakesTheFutureOfABatchWait) {
  Bytes borrowed(10);
  std::optional<Future> future =
      Batch().read(file, memory.owned(), 0).read(file, borrowed).submit();
  ASSERT_TRUE(hold.reached());
  expect_to_wait_for(hold, [&] { future.reset(); });
}

TEST_F(Lifetime, ADestructorIsNotInterrupted) {
  std::optional<Future> future = start();
  expect_to_wait_for(hold, [&] {
    const InterruptScope scope([] { throw std::runtime_error("interrupted"); });
    future.reset();
  });
  EXPECT_EQ(stats().in_flight, 0U);
}

TEST_F(Lifetime, MovingAFutureMovesTheDutyToWait) {
  std::optional<Future> source = start();
  const Future moved = std::move(*source);
  source.reset();
  EXPECT_FALSE(moved.done());
  hold.release();
  EXPECT_EQ(moved.result(), kSize);
}

TEST_F(Lifetime, CloseWaitsForTransfersInFlight) {
  const Future future = start();
  expect_to_wait_for(hold, [&] { file.close(); });
  EXPECT_BYTES(memory.bytes(), content);
  EXPECT_EQ(future.result(), kSize);
}

TEST_F(Lifetime, TruncateWaitsForTransfersInFlight) {
  const Future future = start();
  expect_to_wait_for(hold, [&] { file.truncate(0); });
  EXPECT_EQ(future.result(), kSize);
  EXPECT_BYTES(memory.bytes(), content);
}

TEST_F(Lifetime, SyncComesAfterTheWritesSubmittedBeforeIt) {
  const HoldIo writes(path, Io::write);
  const IoLog log(path);
  const Future future = file.write_async(memory.span());
  expect_to_wait_for(writes, [&] { file.sync(); });
  ASSERT_GT(log.count(Io::write), 0U);
  EXPECT_EQ(log.calls().back().kind, Io::sync);
}

TEST_F(Lifetime, ClosingUnderReadersGivesEachAllOrAnError) {
  hold.release();
  std::atomic<unsigned> reads = 0;
  const auto read_until_closed = [&] {
    Bytes out(300 * kKiB);
    while (file.read(out) == out.size() && same_bytes(out, slice(content, 0, out.size()))) ++reads;
  };
  on_threads(6, [&](unsigned i) {
    if (i < 4) {
      EXPECT_ERROR(InvalidArgument, read_until_closed(), "closed");
    } else {
      EXPECT_EVENTUALLY(reads > 20);
      file.close();
    }
  });
  EXPECT_EQ(open_descriptors(folder), 0U);
}

/// A read whose owner blocks in its deleter, as one that frees device memory waits for all streams.
class SlowOwner : public WithEveryKind<WithHeldRead> {
 protected:
  /// Returns once the deleter is running.
  Future read_and_release() {
    const Memory out(GetParam(), kSize);
    const auto deleter = [this, left = leave_.get_future().share()](const void*) {
      entered_.set_value(std::this_thread::get_id());
      EXPECT_EQ(left.wait_for(kPatience / 4), std::future_status::ready) << "waited for a deleter";
    };
    Future future = start(out.span().with_owner({out.data(), deleter}));
    hold.release();
    releaser = entered_.get_future().get();
    return future;
  }

  void TearDown() override { leave_.set_value(); }

  std::thread::id releaser;

 private:
  std::promise<std::thread::id> entered_;
  std::promise<void> leave_;
};

TEST_P(SlowOwner, IsReleasedOffTheWorkersWhileTheFutureLives) {
  std::mutex mutex;
  std::set<std::thread::id> workers;
  const IoHook note_workers(path, [&](IoCall& call) {
    const std::scoped_lock lock(mutex);
    if (call.kind == Io::read) workers.insert(std::this_thread::get_id());
  });
  const Future future = read_and_release();
  EXPECT_EVENTUALLY(future.done());
  EXPECT_TRUE(file.read_async(memory.span()).wait(kPatience));
  const std::scoped_lock lock(mutex);
  EXPECT_FALSE(workers.contains(releaser));
}

TEST_P(SlowOwner, DoesNotKeepAWaitBeyondItsTimeout) {
  const Future future = read_and_release();
  EXPECT_EVENTUALLY(future.done());
  EXPECT_TRUE(future.wait(kMoment));
}

INSTANTIATE_FOR_EVERY_KIND(SlowOwner);

using Dropping = WithEveryKind<WithHeldRead>;

TEST_P(Dropping, TheBufferTheFileAndTheFutureLetsTheReadFinish) {
  std::promise<Bytes> at_release;
  {
    const Memory out(GetParam(), kSize);
    const auto report = [out, &at_release](const void*) { at_release.set_value(out.bytes()); };
    const Future future = File::open(path).read_async(out.span().with_owner({out.data(), report}));
    file.close();
    ASSERT_TRUE(hold.reached());
  }
  auto released = at_release.get_future();
  EXPECT_EQ(released.wait_for(kMoment), std::future_status::timeout);
  hold.release();
  EXPECT_BYTES(released.get(), content);
  EXPECT_EVENTUALLY(open_descriptors(folder) == 0);
}

TEST_P(Dropping, TheSourceOfAWriteStillWritesTheRightBytes) {
  const Bytes fresh = random_bytes(kSize, 1);
  const HoldIo writes(path, Io::write);
  static_cast<void>(file.write_async(Memory(GetParam(), fresh).owned()));
  writes.release();
  file.close();
  EXPECT_BYTES(read_file(path), fresh);
}

INSTANTIATE_FOR_EVERY_KIND(Dropping);

}  // namespace
}  // namespace headrace::test
