// Transfers that have nothing to do with each other, or that meet only by way of a shared file.

#include <thread>

#include "cuda/lane.hpp"
#include "support/streams.hpp"

namespace headrace::test {
namespace {

/// Two reads of the whole file want more than the streams' part of staging.
using TwoLargeStreams = WithStream<64 * kMiB>;

TEST_F(TwoLargeStreams, TheSecondMakesDoWithWhatIsFree) {
  const Memory second(MemoryKind::device, kSize);
  const RawStream other;
  Blocker blocker(stream->handle());
  const StreamFuture parked = queue_read();
  EXPECT_EQ(file.read_async(second.span(), 0, wrap(other)).check_bytes_done(), kSize);
  EXPECT_FALSE(blocker.timed_out());
  blocker.release();
  expect_loaded(parked);
  EXPECT_BYTES(second.bytes(), content);
}

class Interference : public WithStream<2 * kMiB> {
 protected:
  static void* per_thread_stream() { return reinterpret_cast<void*>(2); }
};

TEST_F(Interference, TheDefaultStreamsOfTwoThreadsAreTwoStreams) {
  Blocker blocker(per_thread_stream());
  const StreamFuture parked = file.read_async(device->span(0, kMiB), 0, wrap(per_thread_stream()));
  std::thread([&] {
    const Span rest = device->span(kMiB, kMiB);
    EXPECT_EQ(file.read_async(rest, kMiB, wrap(per_thread_stream())).check_bytes_done(), kMiB);
  }).join();
  EXPECT_FALSE(blocker.timed_out());
  blocker.release();
  EXPECT_EQ(parked.check_bytes_done(), kMiB);
  EXPECT_BYTES(device->bytes(), content);
}

TEST_F(Interference, LongUploadsShareAStreamWhichShortOnesPass) {
  EXPECT_EQ(file.read(device->span()), kSize);  // Whatever is set up once may wait for all streams.
  const Memory small(MemoryKind::device, kBlock);
  cuda::LaneLease load(Device(0).context(), cuda::Traffic::long_uploads);
  Blocker blocker(load.stream());
  EXPECT_EQ(file.read(small.span(), 0, After::ready()), kBlock);
  const Future large = file.read_async(device->span(), 0, After::ready());
  EXPECT_FALSE(large.wait(kMoment));
  EXPECT_FALSE(blocker.timed_out());
  blocker.release();
  EXPECT_EQ(large.result(), kSize);
  EXPECT_BYTES(small.bytes(), slice(content, 0, kBlock));
}

TEST_F(Interference, AMappingPinnedDuringAWriteIsNotTrustedAfterIt) {
  NEEDS_DIRECT();
  const File mapped = File::open(path, {.route = Route::mapped});
  const File direct = File::open(path, {.mode = Mode::update, .route = Route::direct});
  const Registration registration(mapped);
  const Bytes changed = random_bytes(kBlock, 1);
  const HoldIo hold(path, Io::write);
  const Future write = direct.write_async(changed, kMiB);
  ASSERT_TRUE(hold.reached());
  EXPECT_EQ(mapped.read(device->span(0, kBlock)), kBlock);
  hold.release();
  EXPECT_EQ(write.result(), kBlock);
  EXPECT_EQ(mapped.read(device->span(0, kBlock), kMiB), kBlock);
  EXPECT_BYTES(device->bytes(0, kBlock), changed);
}

TEST_F(Interference, AWriteThatCudaFailsAtSubmissionKeepsAnAtomicFileUnpublished) {
  NEEDS_STAND_IN();
  const File atomic = File::open(folder.path("new"), {.mode = Mode::write, .atomic = true});
  const Span data = device->span();
  atomic.write(content);
  {
    const FailCall fault("cuStreamQuery", {kCudaIllegalAddress});
    EXPECT_ERROR(CudaError, atomic.write(data, kSize));
  }
  EXPECT_ERROR(IoError, atomic.close(), "discarded");
  EXPECT_EQ(folder.names(), Names{"data"});
}

TEST_F(Interference, ExitWaitsForAWriteThatACallbackSubmits) {
  in_fresh_process([&] {
    static const auto* const data = new Bytes(content);
    const Span owned = Span(*data).with_owner(std::make_shared<int>());
    const HoldIo hold(path, Io::write);
    file.write_async(owned).add_done_callback([owned, copy = folder.path("copy")](const Future&) {
      std::this_thread::sleep_for(kMoment);
      static_cast<void>(Batch().write(copy, owned).submit());
    });
    hold.release();
  });
  EXPECT_BYTES(read_file(folder.path("copy")), content);
}

}  // namespace
}  // namespace headrace::test
