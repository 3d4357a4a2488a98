// Mixed work from 16 threads, with faults. TEST_SOAK_SECONDS makes it last; by default it is brief.

#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <deque>
#include <fstream>
#include <iostream>
#include <random>

#include "cuda/context_state.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

using Clock = std::chrono::steady_clock;

constexpr unsigned kSoakThreads = 16;
constexpr std::size_t kFileBytes = 10 * kMiB;
constexpr std::size_t kMargin = 64;

enum class Trouble : std::uint8_t { none, interruptions, errors, cancellation };

struct Tally {
  std::atomic<std::uint64_t> transfers, in_streams, failed, cancelled, bytes;
};

/// Counts the bytes that are none of `one`, `other` and, if allowed, zero.
std::size_t strays(ByteView actual, ByteView one, ByteView other, bool or_zero) {
  std::size_t count = 0;
  for (std::size_t at = 0; at < actual.size(); ++at) {
    at += std::max(common_prefix(actual.subspan(at), one.subspan(at)),
                   common_prefix(actual.subspan(at), other.subspan(at)));
    if (at == actual.size() || actual[at] == one[at] || actual[at] == other[at]) continue;
    if (!or_zero || actual[at] != std::byte{0}) ++count;
  }
  return count;
}

/// One thread's file, its memory, and what the file should hold.
class Lane {
 public:
  Lane(const Folder& folder, unsigned number, Tally& tally)
      : random_(number),
        model_(random_bytes(kFileBytes, number)),
        path_(folder.put(std::to_string(number), model_)),
        tally_(tally),
        hook_(path_, [this](IoCall& call) { disturb(call); }) {
    for (const auto kind : {MemoryKind::device, MemoryKind::pinned, MemoryKind::pageable}) {
      memories_.emplace_back(kind, kFileBytes + 2 * kMargin);
    }
  }

  void run_until(Clock::time_point end) {
    std::vector<File> files;
    for (const Route route : {Route::automatic, Route::buffered, Route::direct}) {
      if (route == Route::direct && !have_direct()) continue;
      files.push_back(File::open(path_, {.mode = Mode::update, .route = route}));
    }
    do {
      step(files[below(files.size())], memories_[below(4) % memories_.size()]);
    } while (Clock::now() < end && !testing::Test::HasFailure());
    EXPECT_BYTES(read_file(path_), model_);
  }

 private:
  std::size_t below(std::size_t limit) { return random_() % limit; }

  void disturb(IoCall& call) {
    if (call.kind != Io::read && call.kind != Io::write) return;
    const unsigned turn = calls_++ % 5;
    if (trouble_ == Trouble::errors && turn < 3) call.error = EIO;
    if (trouble_ != Trouble::interruptions) return;
    if (turn == 0) call.error = EINTR;
    if (turn == 2) call.size -= call.size / 2 / kBlock * kBlock;
  }

  /// Moves `span` as one piece or as many. Returns whether it succeeded.
  bool transfer(const File& file, bool reading, const Span& span, std::size_t offset) {
    Numbers offsets;
    Numbers sizes;
    const std::size_t longest = below(2) == 0 ? span.size() : span.size() / 100 + 1;
    for (std::size_t at = 0; at < span.size(); at += sizes.back()) {
      offsets.push_back(offset + at);
      sizes.push_back(std::min(longest - below(longest / 2 + 1), span.size() - at));
    }
    Batch batch;
    reading ? batch.read_ranges(file, span, {offsets, sizes})
            : batch.write_ranges(file, span, {offsets, sizes});
    SubmitOptions options;
    if (in_stream_) options.stream = static_cast<CUstream_st*>(stream_.handle());
    trouble_ = below(2) == 0 ? Trouble::none : static_cast<Trouble>(below(4));
    const Future future = batch.submit(options);
    const bool cancelled = trouble_ == Trouble::cancellation && future.cancel();
    if (in_stream_) stream_.synchronize();
    future.wait();
    const Trouble trouble = trouble_.exchange(Trouble::none);

    ++tally_.transfers;
    tally_.in_streams += in_stream_ ? 1 : 0;
    try {
      EXPECT_EQ(future.result(), span.size());
      EXPECT_FALSE(cancelled);
      tally_.bytes += span.size();
      return true;
    } catch (const Cancelled&) {
      EXPECT_TRUE(cancelled);
      ++tally_.cancelled;
    } catch (const IoError& error) {
      EXPECT_TRUE(trouble == Trouble::errors && error.code() == EIO) << error.what();
      ++tally_.failed;
    }
    return false;
  }

  void step(const File& file, const Memory& memory) {
    const std::size_t size = 1 + below(std::min(kFileBytes, std::size_t{16} << below(21)));
    const std::size_t offset = below(kFileBytes - size + 1);
    const std::size_t at = below(kMargin);
    const Span span = memory.owned().subspan(at, size);
    const ByteView stored = ByteView(model_).subspan(offset, size);
    in_stream_ = below(3) == 0;

    if (below(3) != 0) {
      const Bytes guards = filled(size + kMargin);
      upload(memory.data(), guards);
      const bool whole = transfer(file, /*reading=*/true, span, offset);
      const Bytes seen = memory.bytes(0, guards.size());
      const Bytes expected = guarded(guards.size(), at, stored);
      ASSERT_EQ(strays(seen, expected, whole ? expected : guards, /*or_zero=*/!whole && in_stream_),
                0U);
      return;
    }
    const Bytes data = random_bytes(size, random_());
    headrace::copy(span, data);
    const bool whole = transfer(file, /*reading=*/false, span, offset);
    const Bytes seen = read_at(path_, offset, size);
    ASSERT_EQ(strays(seen, data, whole ? data : stored, /*or_zero=*/false), 0U);
    put(model_, offset, seen);
  }

  std::mt19937_64 random_;
  Bytes model_;
  std::string path_;
  Tally& tally_;
  std::vector<Memory> memories_;
  RawStream stream_;
  bool in_stream_ = false;
  std::atomic<Trouble> trouble_ = Trouble::none;
  std::atomic<unsigned> calls_ = 0;
  IoHook hook_;
};

std::uint64_t threads_named(std::string_view prefix) {
  std::uint64_t count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    if (name.starts_with(prefix)) ++count;
  }
  return count;
}

/// The stand-in's own threads come and go with the work on its streams, and are not counted.
std::uint64_t lasting_threads() { return on_stand_in() ? threads_named("hr-") : thread_count(); }

/// Staging and workers grow on demand to their own limits, and are left out.
struct Footprint {
  std::int64_t heap_bytes = 0;
  std::int64_t resident_bytes = 0;
  std::int64_t device_bytes = 0;
  std::int64_t descriptors = 0;
  std::int64_t threads = 0;

  static Footprint now() {
    malloc_trim(0);
    std::int64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    std::size_t free = 0;
    std::size_t total = 0;
    cuda::check(cuda::Current(Device(0).context())->MemGetInfo(&free, &total), "measure the GPU");
    const auto heap = mallinfo2();
    const Stats counts = stats();
    const std::filesystem::directory_iterator descriptors("/proc/self/fd");
    return {static_cast<std::int64_t>(heap.uordblks + heap.hblkhd),
            pages * getpagesize() - static_cast<std::int64_t>(counts.staging_bytes),
            static_cast<std::int64_t>(total - free), std::distance(descriptors, {}),
            static_cast<std::int64_t>(lasting_threads() - counts.threads)};
  }
};

std::ostream& operator<<(std::ostream& out, const Footprint& used) {
  return out << "heap " << (used.heap_bytes >> 10) << " KiB, resident "
             << (used.resident_bytes >> 20) << " MiB, GPU " << (used.device_bytes >> 20) << " MiB, "
             << used.descriptors << " descriptors, " << used.threads << " threads";
}

TEST(Soak, VerifiesEveryByteAndStaysFlat) {
  NEEDS_GPU();
  const char* given = std::getenv("TEST_SOAK_SECONDS");
  const std::chrono::milliseconds round(given != nullptr ? std::stol(given) * 100 : 300);
  const Folder folder;
  Tally tally;
  std::deque<Lane> lanes;
  for (unsigned number = 0; number < kSoakThreads; ++number)
    lanes.emplace_back(folder, number, tally);

  std::vector<Footprint> footprints;
  while (footprints.size() < 10 && !HasFailure()) {
    alarm(kChildSeconds + static_cast<unsigned>(round.count() / 1000));  // A limit for each round.
    const auto end = Clock::now() + round;
    on_threads(kSoakThreads, [&](unsigned number) { lanes[number].run_until(end); });
    EXPECT_EVENTUALLY(stats().in_flight == 0 && stats().staging_bytes_in_use == 0);
    EXPECT_EVENTUALLY(stats().bytes_to_warm == 0 && threads_named("hr-warming") == 0);
    footprints.push_back(Footprint::now());
    if (given != nullptr)
      std::cout << tally.transfers << " transfers: " << footprints.back() << std::endl;
  }
  ASSERT_FALSE(HasFailure());
  EXPECT_GT(std::min({tally.in_streams.load(), tally.failed.load(), tally.cancelled.load()}), 0U);
  EXPECT_LE(stats().staging_bytes, std::get<std::uint64_t>(config::get("staging_bytes")));
  const Footprint& warm = footprints[given != nullptr ? 0 : 4];
  const Footprint& last = footprints.back();
  EXPECT_LE(last.descriptors, warm.descriptors);
  EXPECT_LE(last.threads, warm.threads);
  // Memory is still warming up in a brief run, in which other processes may share the GPU.
  if (given == nullptr) return;
  EXPECT_LE(last.heap_bytes - warm.heap_bytes, 4 << 20);
  EXPECT_LE(last.resident_bytes - warm.resident_bytes, 96 << 20);  // It swings by half of that.
  EXPECT_LE(last.device_bytes - warm.device_bytes, 16 << 20);
  std::cout << tally.in_streams << " in streams, " << tally.failed << " failed, " << tally.cancelled
            << " cancelled, " << tally.bytes / 1000000000 << " GB\n";
}

}  // namespace
}  // namespace headrace::test
