#include "cp.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <chrono>
#include <csignal>
#include <deque>
#include <filesystem>
#include <optional>
#include <system_error>
#include <vector>

#include "headrace/buffer.hpp"
#include "headrace/error.hpp"
#include "headrace/interrupt.hpp"
#include "headrace/location.hpp"
#include "progress.hpp"
#include "spool.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

using namespace std::chrono_literals;

// Together they bound the memory, and keep some dozens of requests in flight.
constexpr std::uint64_t kChunkBytes = std::uint64_t{16} << 20;
constexpr std::size_t kChunks = 16;

constexpr std::array kSignals = {SIGINT, SIGTERM, SIGHUP};
std::array<struct sigaction, kSignals.size()> earlier_actions;
std::atomic<int> deferred_signal = 0;

/// Puts off a signal's usual effect until destruction, so that an upload can first be aborted: a
/// store charges for abandoned parts. A second signal takes effect at once.
class DeferSignals {
 public:
  DeferSignals() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      ::sigaction(kSignals[i], nullptr, &earlier_actions[i]);
    }
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      if (earlier_actions[i].sa_handler != SIG_IGN) std::signal(kSignals[i], defer);
    }
  }
  DeferSignals(const DeferSignals&) = delete;
  DeferSignals& operator=(const DeferSignals&) = delete;
  ~DeferSignals() {
    restore();
    if (deferred_signal != 0) std::raise(deferred_signal);
  }

  static void check() {
    if (deferred_signal != 0) throw Cancelled("interrupted");
  }

 private:
  static void restore() {
    for (std::size_t i = 0; i < kSignals.size(); ++i) {
      ::sigaction(kSignals[i], &earlier_actions[i], nullptr);
    }
  }
  static void defer(int number) {
    deferred_signal = number;
    restore();
  }
};

/// Shows a bar, and the speed since its construction.
class Bar {
 public:
  explicit Bar(ProgressLine& line) : line_(line) {}

  void show(const Progress& now) const {
    constexpr std::size_t kWidth = 20;
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start_;
    line_.show(
        formatted("[{:{}}]  {} of {}, {} GB/s", std::string(now.moved * kWidth / now.total, '#'),
                  kWidth, format_size(now.moved), format_size(now.total),
                  format_speed(static_cast<double>(now.moved) / elapsed.count())),
        now.moved, now.total);
  }

 private:
  ProgressLine& line_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Reads ahead into a ring of buffers, and writes them in ascending order, as object stores need.
class Pipeline {
 public:
  Pipeline(File from, File to, std::uint64_t size)
      : from_(std::move(from)), to_(std::move(to)), size_(size) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() {
    for (const Chunk& chunk : reading_) chunk.transfer.cancel();
    for (const Chunk& chunk : writing_) chunk.transfer.cancel();
  }

  void run(ProgressLine& progress) {
    const Bar bar(progress);
    while (written_ < size_) {
      DeferSignals::check();
      read_ahead();
      (writing_.empty() ? reading_ : writing_).front().transfer.wait(10ms);
      pass_on_reads();
      retire_writes();
      bar.show({moved(), size_});
    }
  }

 private:
  struct Chunk {
    Span memory;
    std::uint64_t offset;
    Future transfer;
  };

  void read_ahead() {
    while (requested_ < size_ && reading_.size() + writing_.size() < kChunks) {
      const std::uint64_t bytes = std::min(kChunkBytes, size_ - requested_);
      if (spare_.empty()) spare_.push_back(Buffer::empty({static_cast<std::int64_t>(bytes)}));
      const Span memory = spare_.back().subspan(0, bytes);
      spare_.pop_back();
      reading_.push_back({memory, requested_, from_.read_async(memory, requested_)});
      requested_ += bytes;
    }
  }

  void pass_on_reads() {
    for (; !reading_.empty() && reading_.front().transfer.done(); reading_.pop_front()) {
      const auto& [memory, offset, read] = reading_.front();
      if (read.result() != memory.size()) {
        throw EndOfFile(from_.location() + ": the file became shorter while it was being copied");
      }
      writing_.push_back({memory, offset, to_.write_async(memory, offset)});
    }
  }

  void retire_writes() {
    for (; !writing_.empty() && writing_.front().transfer.done(); writing_.pop_front()) {
      written_ += writing_.front().transfer.result();
      spare_.push_back(writing_.front().memory);
    }
  }

  std::uint64_t moved() const {
    // A byte counts half when it has been read, so that the bar moves whichever side is slow.
    std::uint64_t halves = 2 * written_;
    for (const Chunk& chunk : reading_) halves += chunk.transfer.progress().moved;
    for (const Chunk& chunk : writing_) {
      halves += chunk.memory.size() + chunk.transfer.progress().moved;
    }
    return halves / 2;
  }

  File from_;
  File to_;
  std::uint64_t size_;
  std::uint64_t requested_ = 0;
  std::uint64_t written_ = 0;
  std::deque<Chunk> reading_;
  std::deque<Chunk> writing_;
  std::vector<Span> spare_;
};

/// The last part of its name, as plain text.
std::string file_name_of(const Location& source) {
  std::string name = source.name();
  const bool is_encoded = name.starts_with("http://") || name.starts_with("https://");
  for (std::size_t at = 0; is_encoded && at + 2 < name.size(); ++at) {
    unsigned char byte = 0;
    const char* const end = name.data() + at + 3;
    if (name[at] == '%' && std::from_chars(end - 2, end, byte, 16).ptr == end) {
      name.replace(at, 3, 1, static_cast<char>(byte));
    }
  }
  // After decoding, so that an escaped slash cannot lead out of the folder.
  return name.substr(name.rfind('/') + 1);
}

Location destination_of(const CpOptions& options, const Location& source) {
  Location given = options.destination;
  std::error_code unknown;
  const bool is_folder = given.name().ends_with('/') ||
                         (given.is_local() && std::filesystem::is_directory(given.name(), unknown));
  if (!is_folder) return given;
  const std::string name = file_name_of(source);
  if (name.empty() || name == "." || name == "..") {
    throw Failure(ExitCode::usage,
                  source.name() + " does not end in a file's name, so DST must give one");
  }
  return given.child(name);
}

/// The object itself, unless reading it in chunks would fetch its start again for each.
File readable_in_chunks(const File& from, const Location& destination, ProgressLine& progress) {
  if (from.size() <= kChunkBytes || from.serves_ranges()) return from;
  const std::filesystem::path folder =
      destination.is_local() ? std::filesystem::absolute(destination.name()).parent_path()
                             : std::filesystem::temp_directory_path();
  return spool(from, folder, [bar = Bar(progress)](const Progress& now) {
    DeferSignals::check();
    bar.show(now);
  });
}

}  // namespace

ExitCode run(const CpOptions& options) {
  const Location source(options.source, {}, to_options(options));
  const Location destination = destination_of(options, source);

  const DeferSignals signals;
  ProgressLine progress;
  std::optional<InterruptScope> interruptible(std::in_place, DeferSignals::check);
  progress.show("opening " + source.name());
  const File from = source.open();
  const FileStamp stamp = from.stamp();
  // Knowing the size, an upload can use equal parts however large it is.
  const File to = File::open(destination.named()->name,
                             {.mode = options.no_clobber ? Mode::create : Mode::write,
                              .atomic = true,
                              .remote = {.size = stamp.size}});
  try {
    Pipeline(source.is_local() ? from : readable_in_chunks(from, destination, progress), to,
             stamp.size)
        .run(progress);
    from.require_unchanged(stamp);
    progress.show("finishing " + destination.name());
    DeferSignals::check();
    to.close();
  } catch (...) {
    interruptible.reset();
    progress.show("discarding " + destination.name());
    to.discard();
    throw;
  }
  return ExitCode::success;
}

}  // namespace headrace::cli
