// Transfers that overlap on one File take effect in the order of their submission.

#include <deque>
#include <random>

#include "engine/file_order/range_tree.hpp"
#include "support/streams.hpp"

namespace headrace::test {
namespace {

class FileOrder : public WithFile<4 * kMiB> {
 protected:
  const config::Scope settings{{"threads", 4U}, {"task_bytes", 256 * kKiB}};
  const File file = File::open(path, {.mode = Mode::update});
  const Bytes first = random_bytes(kSize, 1);
  const Bytes second = random_bytes(kBlock, 2);
};

TEST_F(FileOrder, ALaterWriteWinsAndAReadBetweenSeesTheEarlier) {
  Bytes seen(kBlock);
  const HoldIo hold(path, Io::write, kSize - 1);
  const Future earlier = file.write_async(Span(first));
  ASSERT_TRUE(hold.reached());
  const Future between = file.read_async(Span(seen), kSize - kBlock);
  const Future later = file.write_async(Span(second), kSize - kBlock);
  EXPECT_FALSE(between.wait(kMoment));
  hold.release();
  later.result();
  EXPECT_TRUE(earlier.done() && between.done());
  EXPECT_BYTES(seen, slice(first, kSize - kBlock, kBlock));
  EXPECT_BYTES(read_at(path, kSize - kBlock, kBlock), second);
}

TEST_F(FileOrder, ABlockingCallWaitsItsTurnToo) {
  for (int round = 0; round < 20; ++round) {
    const Future earlier = file.write_async(Span(first));
    file.write(Span(second), kSize - kBlock);
    earlier.wait();
    ASSERT_BYTES(read_at(path, kSize - kBlock, kBlock), second);
  }
}

TEST_F(FileOrder, DisjointTransfersAndReadsPassEachOther) {
  Bytes held(kBlock);
  Bytes seen(kBlock);
  const HoldIo hold_write(path, Io::write, kBlock);
  const HoldIo hold_read(path, Io::read, 4 * kBlock);
  const Future write = file.write_async(Span(second), kBlock);
  const Future read = file.read_async(Span(held), 4 * kBlock);
  ASSERT_TRUE(hold_write.reached() && hold_read.reached());
  EXPECT_EQ(file.write(Span(second), 0), kBlock);
  EXPECT_EQ(file.write(Span(second), 2 * kBlock), kBlock);
  EXPECT_EQ(file.read(Span(seen), 4 * kBlock + 1), kBlock);
  EXPECT_FALSE(write.done() || read.done());
  hold_write.release();
  hold_read.release();
}

TEST_F(FileOrder, BatchesWhoseRangesInterleaveAreDisjoint) {
  const std::vector<std::uint64_t> even = {4 * kBlock, 0, 2 * kBlock};
  const std::vector<std::uint64_t> odd = {kBlock, 3 * kBlock, 5 * kBlock};
  const std::vector<std::uint64_t> sizes(3, kBlock);
  const HoldIo hold(path, Io::write, 0);
  const Future held = Batch().write_ranges(file, Span(first), {even, sizes}).submit();
  ASSERT_TRUE(hold.reached());
  EXPECT_EQ(Batch().write_ranges(file, Span(first), {odd, sizes}).submit().result(), 3 * kBlock);
  const Future overlapping = file.write_async(Span(second), 4 * kBlock + 1);
  EXPECT_FALSE(overlapping.wait(kMoment));
  hold.release();
}

TEST_F(FileOrder, ReadsCountOnTheBytesThatAnEarlierWriteAdds) {
  Bytes seen(kBlock);
  Bytes tail(kBlock);
  const HoldIo hold(path, Io::write);
  const Future write = file.write_async(Span(second), kSize);
  const Future read = file.read_async(Span(seen), kSize);
  const Future read_tail = Batch().read_tail(file, Span(tail)).submit();
  hold.release();
  EXPECT_EQ(read.result() + read_tail.result(), 2 * kBlock);
  EXPECT_BYTES(seen, second);
  EXPECT_BYTES(tail, second);
}

TEST_F(FileOrder, OneThatIsCancelledLeavesAtOnceAndLetsNobodyJumpTheQueue) {
  const HoldIo hold(path, Io::write, 0);
  const Future held = file.write_async(Span(first));
  ASSERT_TRUE(hold.reached());
  const Future cancelled = file.write_async(Span(content), 1);
  const Future last = file.write_async(Span(second), 1);
  EXPECT_TRUE(cancelled.cancel());
  EXPECT_TRUE(cancelled.wait(kPatience));
  EXPECT_FALSE(last.wait(kMoment));
  hold.release();
  last.result();
  EXPECT_BYTES(read_at(path, 1, kBlock), second);
  EXPECT_BYTES(read_at(path, kMiB, kBlock), slice(first, kMiB, kBlock));
}

TEST_F(FileOrder, AFailedWriteLetsTheNextOneGo) {
  const IoHook fault = fail_io(path, Io::write, EIO, kSize - 1);
  const Future failing = file.write_async(Span(first));
  EXPECT_EQ(file.write(Span(second)), kBlock);
  EXPECT_IO_ERROR(EIO, failing.result(), path);
  EXPECT_BYTES(read_at(path, 0, kBlock), second);
}

TEST_F(FileOrder, ALongChainEndsWithItsLastLink) {
  constexpr std::uint64_t kLinks = 5000;
  std::vector<Future> futures;
  const HoldIo hold(path, Io::write, kBlock);
  futures.push_back(file.write_async(Span(first)));
  for (std::uint64_t link = 1; link <= kLinks; ++link) {
    futures.push_back(file.write_async(Span(content).subspan(link, 16), 0));
  }
  hold.release();
  file.sync();
  EXPECT_BYTES(read_at(path, 0, 16), slice(content, kLinks, 16));
}

TEST_F(FileOrder, ThreadsThatNameTwoFilesInEitherOrderDoNotDeadlock) {
  const File other = File::open(folder.path("other"), {.mode = Mode::write});
  on_threads(4, [&](unsigned thread) {
    const Span own = Span(first).subspan(thread * kBlock, kBlock);
    for (int round = 0; round < 100; ++round) {
      Batch batch;
      batch.write(thread % 2 == 0 ? file : other, own).write(thread % 2 == 0 ? other : file, own);
      ASSERT_TRUE(batch.submit().wait(kPatience));
    }
  });
  EXPECT_BYTES(read_at(path, 0, kBlock), read_file(folder.path("other")));
}

TEST(RangeTree, FindsWhatASearchOfEveryRangeFinds) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed)
  const auto any_range = [&] {
    const std::uint64_t start = random() % 1000;
    return storage::Bounds{start, start + 1 + random() % (random() % 8 == 0 ? 300 : 10)};
  };
  engine::RangeTree tree;
  std::map<std::uint64_t, storage::Bounds> all;
  for (std::uint64_t serial = 1; serial < 2000; ++serial) {
    tree.insert(all[serial] = any_range(), serial, nullptr);
    if (const auto gone = all.lower_bound(random() % serial); random() % 4 != 0) {
      tree.erase(gone->second, gone->first);
      all.erase(gone);
    }
    const storage::Bounds wanted = any_range();
    const std::uint64_t before = 1 + random() % (serial + 1);
    std::uint64_t latest = 0;
    std::uint64_t furthest = 0;
    for (const auto& [number, range] : all) {
      if (number >= before || range.start >= wanted.end || range.end <= wanted.start) continue;
      latest = number;
      furthest = std::max(furthest, range.end);
    }
    engine::RangeTree::Found found;
    tree.find_latest(wanted, before, found);
    ASSERT_EQ(found.serial, latest);
    ASSERT_EQ(tree.furthest_end(wanted, before, 0), furthest);
  }
}

class FileOrderInStreams : public WithStream<8 * kMiB + 1> {
 protected:
  void SetUp() override {
    WithStream::SetUp();
    if (IsSkipped()) return;
    source.emplace(MemoryKind::device, fresh);
    other.emplace();
    // Pins what the cases need, which might wait for a Blocker.
    const File scratch = File::open(folder.path("scratch"), {.mode = Mode::write});
    scratch.write(source->span());
    const StreamFuture one = scratch.write_async(source->span(), 0, wrap(*stream));
    const StreamFuture two = scratch.write_async(source->span(), kSize, wrap(*other));
  }

  const Bytes fresh = random_bytes(kSize, 7);
  std::optional<Memory> source;
  std::optional<RawStream> other;
};

TEST_F(FileOrderInStreams, AnOrdinaryWriteWaitsForOneInAStream) {
  Blocker blocker(stream->handle());
  const StreamFuture earlier = file.write_async(source->span(), 0, wrap(*stream));
  const Future later = file.write_async(Span(content).subspan(0, kBlock), 5);
  EXPECT_FALSE(later.wait(kMoment));
  blocker.release();
  later.result();
  EXPECT_BYTES(read_at(path, 5, kBlock), slice(content, 0, kBlock));
  EXPECT_FALSE(blocker.timed_out());
}

TEST_F(FileOrderInStreams, AStreamWaitsForAnother) {
  Blocker blocker(other->handle());
  const StreamFuture write = file.write_async(source->span(), 0, wrap(*other));
  const StreamFuture read = queue_read();
  EXPECT_FALSE(read.wait(kMoment));
  blocker.release();
  EXPECT_EQ(read.check_bytes_done(), kSize);
  EXPECT_BYTES(device->bytes(), fresh);
  EXPECT_FALSE(blocker.timed_out());
}

TEST_F(FileOrderInStreams, AStreamWaitsForTransfersBehindTheirGatesAndTheCallDoesNot) {
  file.truncate(0);
  Blocker blocker(other->handle());
  const Future from_gpu = file.write_async(source->span(), 0, After().add(wrap(*other)));
  const Future from_host = file.write_async(Span(content).subspan(0, kBlock), 1);
  const StreamFuture read = file.read_async(device->span(0, kBlock), 1, wrap(*stream));
  const StreamFuture whole = file.read_async(device->span(kBlock, kMiB), 2 * kMiB, wrap(*stream));
  EXPECT_FALSE(read.wait(kMoment));
  EXPECT_FALSE(blocker.timed_out());
  blocker.release();
  EXPECT_EQ(read.check_bytes_done() + whole.check_bytes_done(), kBlock + kMiB);
  EXPECT_BYTES(device->bytes(0, kBlock), slice(content, 0, kBlock));
  EXPECT_BYTES(device->bytes(kBlock, kMiB), slice(fresh, 2 * kMiB, kMiB));
  EXPECT_EQ(from_gpu.result() + from_host.result(), kSize + kBlock);
}

TEST_F(FileOrderInStreams, TheCallDoesNotWaitForASlowWriteFromTheHost) {
  const HoldIo hold(path, Io::write, 0);
  const Future write = file.write_async(Span(fresh));
  ASSERT_TRUE(hold.reached());
  const StreamFuture read = queue_read();
  EXPECT_FALSE(read.wait(kMoment));
  hold.release();
  EXPECT_EQ(read.check_bytes_done(), kSize);
  EXPECT_BYTES(device->bytes(), fresh);
}

TEST_F(FileOrderInStreams, TheCallDoesNotWaitForASlowWriteFromTheGpu) {
  const HoldIo hold(path, Io::write, 0);
  const Future write = file.write_async(source->span());
  ASSERT_TRUE(hold.reached());
  const StreamFuture read = queue_read();
  EXPECT_FALSE(read.wait(kMoment));
  hold.release();
  EXPECT_EQ(read.check_bytes_done(), kSize);
  EXPECT_BYTES(device->bytes(), fresh);
  EXPECT_EQ(write.result(), kSize);
}

// The read that was held is dropped, and must not land after the stream has gone on.
TEST_F(FileOrderInStreams, TheCallDoesNotWaitForASlowReadToTheGpu) {
  const HoldIo hold(path, Io::read, 0);
  const Future read = file.read_async(device->span());
  ASSERT_TRUE(hold.reached());
  const StreamFuture write = file.write_async(source->span(), 0, wrap(*stream));
  slow_fill(stream->handle(), device->data(), kBlock, kKernelByte, 0);
  EXPECT_FALSE(write.wait(kMoment));
  hold.release();
  EXPECT_EQ(write.check_bytes_done(), kSize);
  EXPECT_EQ(read.result(), kSize);
  EXPECT_BYTES(device->bytes(0, kBlock), Bytes(kBlock, std::byte{kKernelByte}));
  EXPECT_BYTES(device->bytes(kBlock, kSize - kBlock), slice(content, kBlock, kSize - kBlock));
  EXPECT_BYTES(read_file(path), fresh);
}

TEST_F(FileOrderInStreams, TheCallDoesNotWaitForABatchOverTwoContexts) {
  constexpr std::uint64_t kShort = 100;
  const ForeignContext foreign;
  const RawMemory there(kMiB, RawKind::plain, foreign);
  upload(there.data(), slice(fresh, 0, kMiB));
  const Span second = Span::from_cuda(there.data(), kMiB);
  Batch batch;
  batch.write(file, source->span(kMiB, kSize - kMiB), kMiB);
  // Short pieces would go by the kernel.
  for (std::uint64_t at = 0; at < 4 * kShort; at += kShort) {
    batch.write(file, second.subspan(at, kShort), at);
  }
  batch.write(file, second.subspan(4 * kShort, kMiB - 4 * kShort), 4 * kShort);
  batch.submit().result();
  file.write(Span(content));

  Blocker blocker(other->handle());
  const Future write = batch.submit({.after = After().add(wrap(*other))});
  const StreamFuture read = queue_read();
  EXPECT_FALSE(read.wait(kMoment));
  blocker.release();
  EXPECT_EQ(read.check_bytes_done() + write.result(), 2 * kSize);
  EXPECT_BYTES(device->bytes(), fresh);
  EXPECT_FALSE(blocker.timed_out());
}

TEST_F(FileOrderInStreams, TransfersFromTheHostThatAStreamWaitsForNeedNoStreamsAndCanBeCancelled) {
  NEEDS_DIRECT();
  const File direct = File::open(path, {.mode = Mode::update, .route = Route::direct});
  Blocker blocker(other->handle());
  const StreamFuture parked = direct.write_async(source->span(), 0, wrap(*other));
  std::deque<Future> writes;
  for (std::uint64_t i = 0; i < 200; ++i) {
    writes.push_back(direct.write_async(Span(content).subspan(i, 2 * kBlock), 1));
  }
  const std::int64_t streams = on_stand_in() ? live_counts().streams : 0;
  const StreamFuture read = direct.read_async(device->span(0, kBlock), 1, wrap(*stream));
  if (on_stand_in()) {
    EXPECT_EQ(live_counts().streams, streams);
  }
  EXPECT_TRUE(writes.back().cancel() && writes.back().wait(kPatience / 4));
  blocker.release();
  EXPECT_EQ(read.check_bytes_done(), kBlock);
  EXPECT_BYTES(device->bytes(0, kBlock), slice(content, writes.size() - 2, kBlock));
  EXPECT_FALSE(blocker.timed_out());
}

// Both calls lock the driver and wait for the stream, so no worker could finish the write.
TEST_F(FileOrderInStreams, TheCallerMayFreeMemoryAndLoadKernelsMeanwhile) {
  const config::Scope slowly{{"threads", 2U}, {"task_bytes", 64 * kKiB}};
  for (unsigned round = 0; round < 12; ++round) {
    file.truncate(0);
    fill(device->data(), kSize, kGuard);
    std::optional<RawMemory> spare(kMiB);
    if (round % 4 == 0) slow_fill(other->handle(), spare->data(), 1, 0, 10);
    const Future write = file.write_async(source->span(), 0, After().add(wrap(*other)));
    if (round % 4 > 1) {
      ASSERT_TRUE(eventually([&] { return write.progress().moved != 0; }));
    }
    const StreamFuture read = queue_read();
    round % 3 == 0 ? launch_new_kernel(other->handle()) : spare.reset();
    ASSERT_EQ(read.check_bytes_done(), kSize);
    EXPECT_EQ(write.result(), kSize);
    ASSERT_BYTES(device->bytes(), fresh);
  }
}

TEST_F(FileOrderInStreams, AnEarlierTransfersFailureStaysItsOwn) {
  Bytes out(kBlock);
  Blocker blocker(other->handle());
  const Future failing = Batch()
                             .write(file, source->span(0, kBlock))
                             .read(folder.path("missing"), Span(out))
                             .submit({.after = After().add(wrap(*other))});
  const StreamFuture read = queue_read();
  blocker.release();
  expect_loaded(read);
  EXPECT_IO_ERROR(ENOENT, file.sync(), "missing");
}

// Each thread has a part of the file, and a model of it. Streams are shared, and so is staging.
TEST_F(FileOrderInStreams, RandomTransfersOfEveryKindMatchAModel) {
  constexpr std::uint64_t kPart = 2 * kMiB;
  const config::Scope small{{"task_bytes", 64 * kKiB}};
  Bytes model = content;
  on_threads(3, [&](unsigned thread) {
    std::mt19937_64 random(thread);
    const Memory host_source(MemoryKind::pageable, fresh);
    const Memory host(MemoryKind::pageable, kPart);
    for (int round = 0; round < 8; ++round) {
      std::deque<Future> futures;
      std::vector<std::pair<Span, Bytes>> reads;
      for (std::uint64_t step = 0, used = 0; step < 8; ++step) {
        const std::uint64_t size = 1 + random() % (kPart / 8);
        const std::uint64_t offset = thread * kPart + random() % (kPart / 8);
        const bool on_gpu = random() % 2 == 0;
        Batch batch;
        if (random() % 2 == 0) {
          const std::uint64_t from = random() % kMiB;
          batch.write(file, (on_gpu ? *source : host_source).span(from, size), offset);
          std::ranges::copy(slice(fresh, from, size), model.data() + offset);
        } else {
          const Span out =
              on_gpu ? device->span(thread * kPart + used, size) : host.span(used, size);
          batch.read(file, out, offset);
          reads.emplace_back(out, Bytes(model.data() + offset, model.data() + offset + size));
          used += size;
        }
        SubmitOptions options = {.after = After::ready()};
        if (random() % 3 == 0) options.stream = wrap(random() % 2 == 0 ? *stream : *other);
        futures.push_back(batch.submit(options));
      }
      for (const Future& future : futures) future.result(kPatience);
      for (const auto& [out, expected] : reads) {
        ASSERT_BYTES(download(out.data(), out.size()), expected);
      }
    }
  });
  EXPECT_BYTES(read_file(path), model);
}

}  // namespace
}  // namespace headrace::test
