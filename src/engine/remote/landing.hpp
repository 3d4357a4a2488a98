#pragma once

#include <array>
#include <deque>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/remote/fan_out.hpp"
#include "engine/remote/tray.hpp"
#include "engine/workers/watcher.hpp"
#include "engine/workers/workers.hpp"
#include "storage/remote/transport.hpp"

namespace headrace::engine {

/// Takes what a transfer's connections bring for one GPU, as it arrives.
///
/// Were each request to hold a slot, staging would limit the requests in flight, and lie empty for
/// most of each round trip. Were all to fill one slot, the transport's threads would spend half
/// their time on its lock, as libcurl hands over 16 KiB at a time. So each of those threads fills a
/// tray of its own, which a worker sends once it is full, or has waited for a moment.
class Landing final : public Work, public std::enable_shared_from_this<Landing> {
 public:
  /// Throws if there can be no thread to serve it.
  static std::shared_ptr<Landing> open(const Job& job, std::uint32_t place);
  Landing(const Job& job, std::uint32_t place) : job_(job), place_(place) {}

  /// Takes the start of `piece` from `bytes`, and returns how much: 0 if there is no room now.
  /// Never blocks, and never calls CUDA.
  std::uint64_t take(const Piece& piece, const std::byte* bytes);
  /// After the last `take`. Calls `then` when all has reached the GPU, or been dropped.
  void close(Then then);

  bool take_turn(const Turn& turn) noexcept override;

 private:
  using Trays = std::vector<std::unique_ptr<Tray>>;

  /// One thread's place, on cache lines of its own. Its lock comes before the landing's, and is
  /// held until a tray that leaves is among the ready ones, so that `close` misses none.
  struct alignas(128) Berth {
    std::mutex mutex;
    std::unique_ptr<Tray> tray;
  };

  void vacate(Berth& berth);
  void replace_tray(Berth& berth);
  Sight look() noexcept;
  void dispatch(std::unique_lock<std::mutex> lock) noexcept;
  void send(const Trays& trays) const noexcept;

  std::array<Berth, storage::remote::most_loops> berths_;
  const Job& job_;
  const std::uint32_t place_;

  std::mutex mutex_;  // Guards the rest.
  TrayCutter cutter_;
  std::deque<std::unique_ptr<Tray>> ready_;
  unsigned senders_ = 0;
  bool refused_ = false;
  bool closed_ = false;
  Then then_;
};

}  // namespace headrace::engine
