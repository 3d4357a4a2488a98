#include "headrace/safetensors.hpp"
#include "support/descriptors.hpp"

#include <atomic>
#include <filesystem>

#include "formats/checkpoints.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/tensors/blocks.hpp"
#include "formats/transfers.hpp"
#include "headrace/interrupt.hpp"

// What only C++ can see or do. The format itself is tested from Python, beside its reference.
namespace headrace::test {
namespace {

using CheckpointsInMemory = WithEveryKind<Checkpoints>;
INSTANTIATE_FOR_EVERY_KIND(CheckpointsInMemory);

TEST_P(CheckpointsInMemory, ComeBackAsSaved) {
  const Place place = {GetParam()};
  st::save(model(1, place), folder.path(), {.metadata = {{"k", "v"}}, .shard_bytes = kTensorBytes});
  const st::Info info = st::info(folder.path());
  EXPECT_EQ(info.files.size(), 3U);
  EXPECT_EQ(info.metadata, (st::Metadata{{"k", "v"}}));

  const std::vector<st::Tensor> loaded = st::load(folder.path(), {.device = place});
  EXPECT_TRUE(is_version(loaded, 1));
  EXPECT_EQ(loaded[0].buffer.device().kind, GetParam());
  EXPECT_EQ(open_descriptors(folder), 0U);

  st::Iterator iterator = st::iterate(folder.path(), {.device = place}, /*read_ahead_bytes=*/0);
  std::vector<st::Tensor> iterated;
  while (auto tensor = iterator.next()) iterated.push_back(*std::move(tensor));
  EXPECT_TRUE(is_version(iterated, 1));
  EXPECT_FALSE(iterator.next());
}

TEST_P(CheckpointsInMemory, FillOnlyTheRowsOfAView) {
  st::save(model(1), path);
  const Memory wide(GetParam(), 4 * kRowBytes);
  const st::View view(wide.span(), {2, kRowBytes / 2}, DType::parse("bfloat16"), {kRowBytes, 1});
  const st::Unmatched left = st::load_into(path, {{"b", view, {{4, 6}}}}, {.strict = false});
  EXPECT_EQ(left.unexpected, (Names{"a", "c"}));

  const Bytes stored = random_bytes(kTensorBytes, 11);
  Bytes expected = guarded(wide.size(), 0, slice(stored, 4 * kRowBytes, kRowBytes));
  put(expected, 2 * kRowBytes, slice(stored, 5 * kRowBytes, kRowBytes));
  EXPECT_BYTES(wide.bytes(), expected);

  const st::View too_short(wide.span(0, 3 * kRowBytes - 1), view.shape, view.dtype, view.strides);
  EXPECT_ERROR(InvalidArgument,
               st::load_into(path, {{"b", too_short, {{4, 6}}}}, {.strict = false}), "reaches");
}

TEST_P(CheckpointsInMemory, AreSavedFromViewsAndCastOnTheirWayBack) {
  const std::vector<float> values = {1, 2, 3, 4, 5, 6};
  const Buffer source = Buffer::empty({2, 3}, {DType::parse("float32"), {GetParam()}});
  copy(source, Span(values));
  st::View turned(source.span(), {3, 2}, source.dtype(), {-1, 3});
  EXPECT_ERROR(InvalidArgument, st::save_from({{"t", turned}}, path), "'t'", "outside its memory");
  turned.offset = 2 * sizeof(float);
  st::save_from({{"t", turned}}, path);

  const std::vector<st::Tensor> loaded =
      st::load(path, {.device = {GetParam()},
                      .slices = {{"t", {Slice::gather({-1, 0})}}},
                      .dtype = DType::parse("float64")});
  std::vector<double> found(4);
  copy(found, loaded.at(0).buffer);
  EXPECT_EQ(found, (std::vector<double>{1, 4, 3, 6}));
}

TEST_F(Checkpoints, WaitForWhatTheFactoryNames) {
  NEEDS_GPU();
  st::save(model(1), path);
  const Memory pool(MemoryKind::device, 3 * kTensorBytes);
  const RawStream stream;
  const auto factory = [&](std::span<const st::TensorInfo> tensors) {
    slow_fill(stream.handle(), pool.data(), pool.size(), 7, 60);
    st::Allocation allocation = {.after = Stream::wrap(static_cast<CUstream_st*>(stream.handle()))};
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      allocation.spans.push_back(pool.span(i * kTensorBytes, tensors[i].nbytes));
    }
    return allocation;
  };
  const std::vector<st::Tensor> loaded = st::load(path, {.factory = factory});
  stream.synchronize();
  EXPECT_TRUE(is_version(loaded, 1));
  EXPECT_EQ(loaded[0].buffer.data(), pool.data());
}

TEST_F(Checkpoints, AreReadAheadOnlyWithinTheBudget) {
  struct Counting : Allocator {
    Span allocate(std::size_t size, const Place& place) override {
      ++count;
      return default_allocator().allocate(size, place);
    }
    unsigned count = 0;
  };
  st::save(model(1), path);
  for (const unsigned ahead : {0U, 1U, 2U}) {
    Counting allocator;
    st::Iterator iterator = st::iterate(path, {.allocator = &allocator}, ahead * kTensorBytes + 1);
    EXPECT_TRUE(iterator.next());
    EXPECT_EQ(allocator.count, 1 + ahead);
  }
}

TEST_F(Checkpoints, GiveTensorsByNameToSeveralThreads) {
  const std::vector<st::Tensor> stored = model(1);
  st::save(stored, path);
  tensors::Reader reader(st::open(path), {.read_ahead_bytes = 2 * kTensorBytes});
  reader.expect({{stored[2].name}, {stored[1].name}, {stored[0].name}});
  on_threads(6, [&](unsigned thread) {
    const st::Tensor& wanted = stored[thread % 3];
    EXPECT_BYTES(tensor_bytes(reader.take({wanted.name}).buffer), tensor_bytes(wanted.buffer));
  });
  EXPECT_THROW(reader.take({"absent"}), InvalidArgument);
}

TEST_F(Checkpoints, DoNotBlameATensorForAnotherThatWasReadAheadWithIt) {
  const Buffer large = Buffer::empty({kMiB});
  st::save({{"bad", large}, {"good", large}}, path);
  tensors::Reader reader(st::open(path));
  const IoHook fault = fail_io(path, Io::read, EIO, kMiB / 2);
  reader.expect({{"bad"}, {"good"}});
  EXPECT_BYTES(tensor_bytes(reader.take({"good"}).buffer), tensor_bytes(large));
  EXPECT_IO_ERROR(EIO, reader.take({"bad"}), path);
}

TEST_F(Checkpoints, ReportAFailedRead) {
  const Buffer large = Buffer::empty({kMiB});
  st::save({{"large", large}}, path);
  const IoHook fault = fail_io(path, Io::read, EIO, kMiB / 2);
  EXPECT_IO_ERROR(EIO, st::load(path), path);
  st::Iterator iterator = st::iterate(path);
  EXPECT_IO_ERROR(EIO, iterator.next(), path);
  EXPECT_FALSE(iterator.next());
}

TEST_F(Checkpoints, AreFoundAgainIfASaveRemovesTheShardsMeanwhile) {
  const st::SaveOptions sharded = {.shard_bytes = kTensorBytes};
  st::save(model(1), folder.path(), sharded);
  const HoldIo hold(folder.path("model-00001-of-00003.safetensors"), Io::open);
  on_threads(2, [&](unsigned thread) {
    if (thread == 0) {
      EXPECT_TRUE(is_version(st::load(folder.path()), 2));
    } else {
      EXPECT_TRUE(hold.reached());
      st::save(model(2), folder.path(), sharded);
      hold.release();
    }
  });
}

TEST_F(Checkpoints, AreOpenedAgainIfTheirNamesComeToMeanOtherShardsMeanwhile) {
  const st::SaveOptions sharded = {.shard_bytes = kTensorBytes};
  for (const bool has_index : {true, false}) {
    const std::filesystem::path place = folder.path(has_index ? "indexed" : "numbered");
    const std::filesystem::path next = folder.path("next");
    st::save(model(1), place, sharded);
    st::save(model(2), next, sharded);
    std::vector<std::string> names = {"model.safetensors.index.json"};
    if (!has_index) {
      std::filesystem::remove(place / names.front());
      names.clear();
    }
    for (const std::filesystem::path file : st::info(next).files) names.push_back(file.filename());

    const HoldIo hold(place / "model-00002-of-00003.safetensors", Io::open);
    on_threads(2, [&](unsigned thread) {
      if (thread == 0) {
        EXPECT_TRUE(is_version(st::load(place), 2));
        return;
      }
      EXPECT_TRUE(hold.reached());
      for (const std::string& name : names) std::filesystem::rename(next / name, place / name);
      std::filesystem::remove_all(next);
      hold.release();
    });
  }
}

TEST_F(Checkpoints, AreNotReadAheadWhereTheAllocatorHasNoRoom) {
  struct Single : Allocator {
    Span allocate(std::size_t size, const Place& place) override {
      if (!last.expired()) throw std::bad_alloc();
      Span span = default_allocator().allocate(size, place);
      last = span.owner();
      return span;
    }
    std::weak_ptr<const void> last;
  };
  st::save(model(1), path);
  Single allocator;
  st::Iterator iterator = st::iterate(path, {.allocator = &allocator});
  EXPECT_BYTES(tensor_bytes(iterator.next().value().buffer), random_bytes(kTensorBytes, 10));
  const st::Tensor kept = iterator.next().value();
  EXPECT_BYTES(tensor_bytes(kept.buffer), random_bytes(kTensorBytes, 11));
  EXPECT_THROW(iterator.next(), std::bad_alloc);
}

TEST_F(Checkpoints, CanBeInterruptedWhileNothingIsWaitedFor) {
  constexpr std::int64_t many = 140'000;
  const Buffer memory = Buffer::empty({2 * many});
  st::save({{"t", memory}}, path);
  std::string text = R"({"list":[0)";
  while (text.size() < 2 * many) text += ",0";

  const InterruptScope scope([] { throw std::range_error("stop"); });
  EXPECT_THROW(st::walk_json(text + "]}", "it", [](auto, const auto&) {}), std::range_error);
  const formats::Move far_apart = {{{many}, 0, {kMiB}, 0, {1}}};
  EXPECT_THROW(formats::Transfers().read(path, far_apart, memory, {}), std::range_error);
}

TEST(Blocks, AreSharedOnlyToStopRoundingFromAddingUp) {
  NEEDS_GPU();
  const auto allocations = [](std::size_t count) {
    const std::int64_t size = 2 * kMiB + 1000;
    const std::vector<st::TensorInfo> tensors(count, {"t", {}, {size}, 0, 0, size});
    const headrace::tensors::Blocks blocks({.device = {MemoryKind::device}}, tensors);
    std::size_t found = 0;
    const std::byte* next = nullptr;
    for (const Buffer& buffer : blocks.allocate(tensors)) {
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 256, 0U);
      found += buffer.data() != next ? 1 : 0;
      next = buffer.data() + 2 * kMiB + 1024;
    }
    return found;
  };
  EXPECT_EQ(allocations(16), 16U);
  EXPECT_LE(allocations(40), 16U);
}

}  // namespace
}  // namespace headrace::test
