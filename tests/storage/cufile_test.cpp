#include <cufile.h>

#include <filesystem>

#include "support/descriptors.hpp"
#include "support/gpudirect.hpp"
#include "support/streams.hpp"

namespace headrace::test {
namespace {

class CufileRoute : public WithStream<2 * kMiB> {
 protected:
  void SetUp() override {
    NEEDS_CUFILE(folder);
    WithStream::SetUp();
  }

  File open() const { return File::open(path, {.mode = Mode::update, .route = Route::cufile}); }

  /// Reads in each of cuFile's three forms, and returns the sum of the reports.
  Report read_every_way(std::uint64_t start, std::uint64_t size) const {
    const File through = open();
    const Span out = device->span(start, size);
    const Bytes expected = guarded(kSize, start, slice(content, 0, size));
    const Recording recording;
    const auto check = [&](const std::function<std::uint64_t()>& read) {
      device->reset();
      EXPECT_EQ(read(), size);
      EXPECT_BYTES(device->bytes(), expected);
    };
    const auto list = RangeList::strided(16, size / 16, size / 16);
    check([&] { return through.read(out); });
    check([&] { return Batch().read_ranges(through, out, list.ranges()).submit().result(); });
    check([&] { return through.read_async(out, 0, wrap(*stream)).check_bytes_done(); });
    return recording.report();
  }
};

TEST_F(CufileRoute, ReportsCompatibilityModeWithoutGpudirect) {
  SKIP_UNLESS(!cufile::properties().gpudirect, "this machine has GPUDirect Storage");
  EXPECT_EQ(read_every_way(0, kSize).cufile_path, cufile::Path::compatibility);
  EXPECT_EQ(file.read_async(device->span()).report().cufile_path, std::nullopt);
}

TEST_F(CufileRoute, StagesDeviceMemoryUnlessItIsPartOfARegisteredSpan) {
  EXPECT_EQ(read_every_way(0, kMiB).staged_bytes, 3 * kMiB);
  Registration registration(device->span(kBlock, kMiB));
  EXPECT_EQ(read_every_way(kBlock, kMiB).staged_bytes, 0U);
  EXPECT_EQ(read_every_way(3 * kBlock, 16 * kBlock).staged_bytes, 0U);
  EXPECT_EQ(open().write_async(device->span(2 * kBlock, kBlock), kSize).report().staged_bytes, 0U);
  EXPECT_EQ(read_every_way(kMiB + kBlock, 16 * kBlock).staged_bytes, 3 * 16 * kBlock);
  EXPECT_GT(read_every_way(0, kSize).staged_bytes, 0U);
  registration.close();
  EXPECT_EQ(read_every_way(kBlock, kMiB).staged_bytes, 3 * kMiB);
}

TEST_F(CufileRoute, GivesCufileTheRegisteredBaseAndTakesBackWhatItRegistered) {
  NEEDS_STAND_IN();
  const CufileCounts before = cufile_counts();
  const CountCalls registered("cuFileBufRegister");
  {
    const Registration registration(device->span());
    read_every_way(3 * kBlock + 1, kMiB);
    EXPECT_EQ(cufile_counts().registered_bytes, before.registered_bytes + 3 * std::int64_t{kMiB});
    EXPECT_EQ(cufile_counts().unregistered_bytes, before.unregistered_bytes);
    EXPECT_EQ(registered.count(), 1);
  }
  EXPECT_EVENTUALLY(cufile_counts().buffers <= before.buffers);
  EXPECT_EVENTUALLY(cufile_counts().handles <= before.handles);
}

TEST_F(CufileRoute, ServesMemoryThatCufileRefusesToRegister) {
  NEEDS_STAND_IN();
  const FailCall fault("cuFileBufRegister", {CU_FILE_CUDA_MEMORY_TYPE_INVALID});
  const Registration registration(device->span());
  EXPECT_EQ(read_every_way(0, kMiB).staged_bytes, 3 * kMiB);
}

TEST_F(CufileRoute, APoolsBuffersAreRegisteredOnce) {
  RegisteredPool pool;
  const File through = open();
  const BufferOptions options{.device = Place::parse("cuda"), .allocator = &pool};
  for (int round = 0; round < 3; ++round) {
    const Buffer buffer = Buffer::empty({kSize}, options);
    EXPECT_EQ(through.read_async(buffer).report().staged_bytes, 0U);
    EXPECT_BYTES(download(buffer.data(), kSize), content);
  }
}

TEST_F(CufileRoute, ManyRangesGoInBatchesAndAStreamsInItsOwnCalls) {
  NEEDS_STAND_IN();
  const CountCalls batches("cuFileBatchIOSubmit");
  const CountCalls reads("cuFileRead");
  const CountCalls queued_reads("cuFileReadAsync");
  const CountCalls queued_writes("cuFileWriteAsync");
  const auto list = RangeList::strided(1000, 100, 2000);
  Batch().read_ranges(open(), device->span(), list.ranges()).submit().result();
  EXPECT_GT(batches.count(), 0);
  EXPECT_LT(batches.count() + reads.count(), 100);
  open().read_async(device->span(), 0, wrap(*stream)).check_bytes_done();
  open().write_async(device->span(), 0, wrap(*stream)).check_bytes_done();
  EXPECT_GT(queued_reads.count(), 0);
  EXPECT_GT(queued_writes.count(), 0);
}

TEST_F(CufileRoute, ErrorsOfBlockingCallsNameTheFileAndTheCause) {
  NEEDS_STAND_IN();
  {
    const FailCall unreadable("cuFileRead", {EIO});
    const FailCall full("cuFileWrite", {ENOSPC});
    EXPECT_IO_ERROR(EIO, open().read(device->span()), path);
    EXPECT_IO_ERROR(ENOSPC, open().write(device->span()), path);
  }
  const FailCall fault("cuFileRead", {CU_FILE_INTERNAL_ERROR});
  EXPECT_ERROR(IoError, open().read(device->span()), path, "cuFile", "internal");
}

TEST_F(CufileRoute, AFailedBatchLeavesNothingPending) {
  NEEDS_STAND_IN();
  const auto list = RangeList::strided(1000, 100, 2000);
  Batch batch;
  batch.read_ranges(open(), device->span(), list.ranges());
  {
    const FailCall fault("cuFileQueuedIO", {.code = ENXIO, .after = 5, .times = 1});
    EXPECT_IO_ERROR(ENXIO, batch.submit().result(kPatience), path);
  }
  {
    const FailCall fault("cuFileQueuedIO", {.code = CU_FILE_INTERNAL_ERROR, .times = 1});
    EXPECT_ERROR(IoError, batch.submit().result(kPatience), path, "cuFile");
  }
  EXPECT_EQ(cufile_counts().batches, 0);
}

TEST_F(CufileRoute, RangesAreReadOneByOneIfBatchesDoNotWork) {
  NEEDS_STAND_IN();
  const auto list = RangeList::strided(1000, 100, 2000);
  Bytes expected = filled(kSize);
  list.model_read(content, expected);
  for (const char* call : {"cuFileBatchIOSetUp", "cuFileBatchIOSubmit", "cuFileBatchIOGetStatus"}) {
    SCOPED_TRACE(call);
    device->reset();
    const CountCalls attempts(call);
    const FailCall fault(call, {CU_FILE_INTERNAL_ERROR});
    const Future future = Batch().read_ranges(open(), device->span(), list.ranges()).submit();
    EXPECT_EQ(future.report().routes, (RouteBytes{{Route::cufile, list.total()}}));
    EXPECT_BYTES(device->bytes(), expected);
    EXPECT_GT(attempts.count(), 0);
  }
}

TEST_F(CufileRoute, AFailureInAStreamReleasesIt) {
  NEEDS_STAND_IN();
  const File through = open();
  const auto read = [&] { return through.read_async(device->span(), 0, wrap(*stream)); };
  for (const auto& [call, code] : {std::pair<const char*, int>{"cuFileQueuedIO", EIO},
                                   {"cuFileQueuedIO", CU_FILE_INTERNAL_ERROR},
                                   {"cuFileReadAsync", CU_FILE_INTERNAL_ERROR}}) {
    const FailCall fault(call, {code});
    EXPECT_ERROR(IoError, read().check_bytes_done(), path) << call << ' ' << code;
  }
  expect_loaded(read());

  Blocker blocker(stream->handle());
  const StreamFuture future = read();
  const StickyError error(primary_context());
  blocker.release();
  EXPECT_ERROR(CudaError, future.result(kPatience), "ILLEGAL_ADDRESS");
}

TEST_F(CufileRoute, AFileThatCufileRefusesIsLeftAsItWas) {
  NEEDS_STAND_IN();
  const FailCall fault("cuFileHandleRegister", {CU_FILE_IO_NOT_SUPPORTED});
  EXPECT_ERROR(IoError, File::open(path, {.mode = Mode::write, .route = Route::cufile}), path,
               "cuFile");
  EXPECT_ERROR(IoError, Batch().read({path, Route::cufile}, device->span()).submit().result(),
               path);
  EXPECT_BYTES(read_file(path), content);
  EXPECT_EQ(open_descriptors(folder), 1U);
}

TEST_F(CufileRoute, AnAtomicWriteAppearsOnClose) {
  const std::string name = folder.path("new");
  const OpenOptions options{.mode = Mode::write, .route = Route::cufile, .atomic = true};
  const File atomic = File::open(name, options);
  atomic.write(device->span());
  EXPECT_FALSE(std::filesystem::exists(name));
  atomic.close();
  File::open(folder.path("dropped"), options).discard();
  EXPECT_EQ(folder.names(), (Names{"data", "new"}));
  EXPECT_BYTES(read_file(name), filled(kSize));
}

TEST_F(CufileRoute, AForkedChildIsRefusedAndLeavesTheParentsFileWorking) {
  NEEDS_THREADS_AFTER_FORK();
  const File through = open();
  in_forked_child([&] {
    EXPECT_ERROR(Error, through.read(device->span()), "fork");
    through.close();
  });
  EXPECT_EQ(through.read(device->span()), kSize);
}

TEST_F(CufileRoute, ARegisteredStreamServesAndIsSynchronisedWhenClosed) {
  const std::int64_t before = on_stand_in() ? cufile_counts().streams : 0;
  cufile::StreamRegistration first(wrap(*stream), CU_FILE_STREAM_FIXED_BUF_OFFSET |
                                                      CU_FILE_STREAM_FIXED_FILE_OFFSET |
                                                      CU_FILE_STREAM_FIXED_FILE_SIZE);
  cufile::StreamRegistration registration = std::move(first);
  EXPECT_FALSE(registration.closed());
  if (on_stand_in()) {
    EXPECT_EQ(cufile_counts().streams, before + 1);
  }
  slow_fill(stream->handle(), device->data(), kSize, kKernelByte, 50);
  const StreamFuture future = open().read_async(device->span(), 0, wrap(*stream));
  registration.close();
  registration.close();
  EXPECT_TRUE(registration.closed());
  EXPECT_TRUE(stream->idle());
  expect_loaded(future);
  if (on_stand_in()) {
    EXPECT_EQ(cufile_counts().streams, before);
    EXPECT_ERROR(Error, cufile::StreamRegistration(wrap(*stream), 1U << 20), "cuFile");
  }
}

}  // namespace
}  // namespace headrace::test
