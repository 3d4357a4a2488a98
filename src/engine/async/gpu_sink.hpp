#pragma once

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "base/wait.hpp"
#include "engine/async/packed_copy.hpp"
#include "engine/workers/parallel_loop.hpp"
#include "engine/workers/watcher.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {

/// Takes what a transfer's connections bring for one GPU, as it arrives.
///
/// Were each request to hold a slot, staging would limit the requests in flight, and lie empty for
/// most of each round trip. Were all to fill one slot, the transport's threads would spend half
/// their time on its lock, as libcurl hands over 16 KiB at a time. So each of those threads fills a
/// buffer of its own, which a worker sends once it is full, or has waited for a moment.
class GpuSink final : public Work, public std::enable_shared_from_this<GpuSink> {
 public:
  /// Throws if there can be no thread to serve it.
  static std::shared_ptr<GpuSink> open(const Job& job, std::uint32_t place);
  GpuSink(const Job& job, std::uint32_t place) : job_(job), place_(place) {}

  /// Takes the start of `piece` from `bytes`, and returns how much: 0 if there is no room now.
  /// Never blocks, and never calls CUDA.
  std::uint64_t take(const Piece& piece, const std::byte* bytes);
  /// After the last `take`. Calls `then` when all has reached the GPU, or been dropped.
  void close(Then then);

  bool take_turn(const Turn& turn) noexcept override;

 private:
  /// It goes back to the pool with the last of its buffers.
  struct SharedSlot {
    memory::StagingPool::Slot block;
    std::mutex pinning;  // Its buffers may be sent side by side.
  };

  /// A part of a slot, which one thread fills.
  struct Buffer {
    std::shared_ptr<SharedSlot> slot;
    std::uint64_t offset;
    PackedCopy copy;
    base::Clock::time_point begun = base::Clock::now();

    /// Takes the start of `piece` from `bytes`, and returns how much: 0 if it is full.
    std::uint64_t take(const Piece& piece, const std::byte* bytes);
  };
  using Buffers = std::vector<std::unique_ptr<Buffer>>;

  /// What one thread is filling, on cache lines of its own. Its lock comes before the sink's, and
  /// is held until a buffer that leaves is among the ready ones, so that `close` misses none.
  struct alignas(128) PerThread {
    std::mutex mutex;
    std::unique_ptr<Buffer> buffer;
  };

  std::unique_ptr<Buffer> new_buffer();
  void make_ready(PerThread& own);
  Poll look() noexcept;
  void dispatch(std::unique_lock<std::mutex> lock) noexcept;
  void send(const Buffers& buffers) const noexcept;

  std::array<PerThread, storage::most_sink_threads> threads_;
  const Job& job_;
  const std::uint32_t place_;

  std::mutex mutex_;                // Guards the rest.
  std::weak_ptr<SharedSlot> slot_;  // The latest, of which `cut_` bytes are given out.
  std::uint64_t cut_ = 0;
  std::deque<std::unique_ptr<Buffer>> ready_;
  unsigned senders_ = 0;
  bool refused_ = false;
  bool closed_ = false;
  Then then_;
};

}  // namespace headrace::engine
