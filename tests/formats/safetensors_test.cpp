#include "headrace/safetensors.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <set>

#include "formats/safetensors/blocks.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/transfers.hpp"
#include "headrace/interrupt.hpp"
#include "support/testing.hpp"

// What only C++ can see or do. The format itself is tested from Python, beside its reference.
namespace headrace::test {
namespace {

namespace st = safetensors;

constexpr std::int64_t kRows = 6;
constexpr std::int64_t kRowBytes = 512;
constexpr std::size_t kTensorBytes = kRows * kRowBytes;

Bytes bytes_of(const Buffer& buffer) {
  if (buffer.device().kind != MemoryKind::pageable) return download(buffer.data(), buffer.nbytes());
  return {buffer.data(), buffer.data() + buffer.nbytes()};
}

/// Three tensors, whose bytes all tell the version.
std::vector<st::Tensor> model(std::uint64_t version, const Place& place = {}) {
  std::vector<st::Tensor> tensors;
  for (const char* name : {"a", "b", "c"}) {
    const Buffer buffer = Buffer::empty({kRows, kRowBytes / 2}, {DType::parse("bfloat16"), place});
    const Bytes content = random_bytes(kTensorBytes, 10 * version + tensors.size());
    copy(buffer, Span(content));
    tensors.push_back({name, buffer});
  }
  return tensors;
}

bool is_version(const std::vector<st::Tensor>& tensors, std::uint64_t version) {
  return std::ranges::equal(tensors, model(version), [](const auto& one, const auto& other) {
    return one.name == other.name && bytes_of(one.buffer) == bytes_of(other.buffer);
  });
}

class Checkpoints : public testing::Test {
 protected:
  const Folder folder;
  const std::string path = folder.path("model.safetensors");
};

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
  EXPECT_BYTES(bytes_of(iterator.next().value().buffer), random_bytes(kTensorBytes, 10));
  const st::Tensor kept = iterator.next().value();
  EXPECT_BYTES(bytes_of(kept.buffer), random_bytes(kTensorBytes, 11));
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
  const formats::SlicePlan every_other({2 * many}, 8, {{.step = 2}});
  EXPECT_THROW(formats::Transfers().read(path, 0, every_other, memory, {}), std::range_error);
}

TEST(Blocks, AreSharedOnlyToStopRoundingFromAddingUp) {
  NEEDS_GPU();
  const auto allocations = [](std::size_t count) {
    const std::int64_t size = 2 * kMiB + 1000;
    const std::vector<st::TensorInfo> tensors(count, {"t", {}, {size}, 0, 0, size});
    const st::Blocks blocks({.device = {MemoryKind::device}}, tensors);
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

/// An old checkpoint and the save that replaces it, each in shards of this size or in one file.
using Layouts = std::tuple<std::optional<std::uint64_t>, std::optional<std::uint64_t>>;

class Replacing : public Checkpoints, public testing::WithParamInterface<Layouts> {
 protected:
  void start_again() const {
    for (const std::string& name : folder.names()) std::filesystem::remove(folder.path(name));
    st::save(model(1), folder.path(), {.shard_bytes = std::get<0>(GetParam())});
  }

  /// Returns whether the save got as far as call `number` on the folder.
  bool save_until(int number, const IoHook::Function& strike) const {
    const auto calls = std::make_shared<std::atomic<int>>(0);
    const IoHook hook(folder.path(), [=](IoCall& call) {
      if ((*calls)++ == number) strike(call);
    });
    st::save(model(2), folder.path(), {.shard_bytes = std::get<1>(GetParam())});
    return *calls > number;
  }

  std::uint64_t version() const {
    const std::vector<st::Tensor> loaded = st::load(folder.path());
    return is_version(loaded, 1) ? 1 : is_version(loaded, 2) ? 2 : 0;
  }

  std::size_t stray_files() const {
    const std::size_t index = std::filesystem::exists(path + ".index.json") ? 1 : 0;
    return folder.names().size() - index - st::info(folder.path()).files.size();
  }
};

auto layouts() { return testing::Values(std::nullopt, std::optional(2 * kTensorBytes)); }

INSTANTIATE_TEST_SUITE_P(, Replacing, testing::Combine(layouts(), layouts()));

TEST_P(Replacing, AKillAtAnyCallLeavesTheOldOrTheNew) {
  NEEDS_THREADS_AFTER_FORK();
  std::set<std::uint64_t> seen;
  for (int number = 0;; ++number) {
    start_again();
    const pid_t child = fork();
    if (child == 0) {
      alarm(kChildSeconds);
      save_until(number, [](IoCall&) { raise(SIGKILL); });
      _exit(0);
    }
    int status = 0;
    ASSERT_EQ(waitpid(child, &status, 0), child);
    if (status == 0) break;
    ASSERT_EQ(WTERMSIG(status), SIGKILL);
    seen.insert(version());
    st::save(model(3), folder.path(), {.shard_bytes = kTensorBytes});
    EXPECT_EQ(stray_files(), 0U) << "after a kill at call " << number;
  }
  EXPECT_EQ(seen, (std::set<std::uint64_t>{1, 2}));
  EXPECT_EQ(version(), 2U);
  EXPECT_EQ(stray_files(), 0U);
}

TEST_P(Replacing, AFailureAtAnyCallLeavesTheOldOrTheNew) {
  int clean_failures = 0;
  for (int number = 0;; ++number) {
    start_again();
    try {
      const bool struck = save_until(number, [](IoCall& call) { call.error = ENOSPC; });
      ASSERT_EQ(version(), 2U) << "call " << number;
      if (!struck) break;
    } catch (const IoError& error) {
      EXPECT_EQ(error.code(), ENOSPC);
      ASSERT_NE(version(), 0U) << "call " << number;
      if (version() == 1) {
        EXPECT_EQ(stray_files(), 0U) << "call " << number;
        ++clean_failures;
      }
    }
  }
  EXPECT_GT(clean_failures, 2);
}

}  // namespace
}  // namespace headrace::test
