#include "pipeline.hpp"

#include <algorithm>
#include <chrono>
#include <deque>
#include <utility>
#include <vector>

#include "headrace/buffer.hpp"
#include "headrace/error.hpp"
#include "headrace/location.hpp"

namespace headrace::cli {
namespace {

using namespace std::chrono_literals;

class Pipeline {
 public:
  Pipeline(File from, std::uint64_t size, const Sink& sink)
      : from_(std::move(from)), size_(size), sink_(sink) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() {
    for (const Chunk& chunk : reading_) chunk.transfer.cancel();
    for (const Chunk& chunk : writing_) chunk.transfer.cancel();
  }

  void run(const std::function<void(std::uint64_t)>& waiting) {
    while (written_ < size_) {
      read_ahead();
      (reading_.empty() ? writing_ : reading_).front().transfer.wait(10ms);
      pass_on_reads();
      retire_writes();
      waiting(moved());
    }
  }

 private:
  struct Chunk {
    Span memory;
    std::uint64_t offset;
    Future transfer;
  };

  void read_ahead() {
    while (requested_ < size_ && reading_.size() < most_reads_ &&
           reading_.size() + writing_.size() < kChunks) {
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
      if (std::optional<Future> write = sink_(memory, offset)) {
        writing_.push_back({memory, offset, std::move(*write)});
      } else {
        written_ += memory.size();
        spare_.push_back(memory);
      }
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
  // One local read keeps a disk busy, and several would each start a request on a mounted bucket.
  const std::size_t most_reads_ = Location(from_).is_local() ? 1 : kChunks;
  std::uint64_t size_;
  const Sink& sink_;
  std::uint64_t requested_ = 0;
  std::uint64_t written_ = 0;
  std::deque<Chunk> reading_;
  std::deque<Chunk> writing_;
  std::vector<Span> spare_;
};

}  // namespace

void pump(const File& from, std::uint64_t size, const Sink& sink,
          const std::function<void(std::uint64_t moved)>& waiting) {
  Pipeline(from, size, sink).run(waiting);
}

}  // namespace headrace::cli
