#include "engine/plan/tuning.hpp"

#include <algorithm>
#include <bit>

#include "base/machine.hpp"
#include "base/settings.hpp"

namespace headrace::engine {
namespace {

using storage::Bottleneck;

// More threads than these only fight over the link, the memory bus or the file's lock.
constexpr unsigned most_for_a_link = 16;
constexpr unsigned most_for_memory = 32;
constexpr unsigned most_for_a_locked_file = 3;
// The driver pins one window at a time; a few threads let mapping and copying go on beside that.
constexpr unsigned most_for_windows = 4;
// Threads that wait for a disk need no cores; this many keep its queue full.
constexpr unsigned for_a_disk = 16;
// A worker stays with a chain to its end, so most of the pool is left to other transfers.
constexpr unsigned for_chains = 8;
// Beyond the widest transfer, so that a small one starts at once.
constexpr unsigned spare_threads = 4;

// Smaller tasks lose the link's speed to the cost of each copy; larger ones fall out of the caches.
constexpr std::uint64_t least_task = 256 * KiB;
// 3 MiB gains about 5% on a quiet host, and loses 20% where the caches are shared with others.
constexpr std::uint64_t cached_task = 2 * MiB;
// Pinning has a fixed cost, and a stream holds about a thousand operations.
constexpr std::uint64_t largest_window = 64 * MiB;
// A system call, and a round trip to a disk, in bytes that could have been moved meanwhile.
constexpr std::uint64_t call_cost = 2 * KiB;
constexpr std::uint64_t round_trip_cost = 64 * KiB;

}  // namespace

Resources Resources::now() {
  using base::Key;
  base::setting(Key::log_level);
  return {.cores = base::usable_cores(),
          .threads = static_cast<unsigned>(base::setting(Key::threads)),
          .task_bytes = base::setting(Key::task_bytes),
          .staging_bytes = base::setting(Key::staging_bytes),
          .route = static_cast<Route>(base::setting(Key::route)),
          .warm_cache = base::setting(Key::warm_cache) != 0};
}

unsigned Resources::widest() const {
  return threads != 0 ? threads : std::clamp(cores, for_a_disk, most_for_memory);
}

unsigned Resources::pool_size() const { return widest() + (threads != 0 ? 0 : spare_threads); }

Tuning tune(std::span<const Run> runs, const Resources& resources, bool in_stream) {
  std::uint64_t bytes = 0;
  std::uint64_t pieces = 0;
  std::uint32_t links = 0;
  unsigned by_cores = 0;
  bool waits = false;
  bool maps = false;
  bool chains = false;
  for (const Run& run : runs) {
    for (const Piece& piece : run.pieces) bytes += piece.size;
    pieces += run.pieces.size();
    links = std::max(links, run.place);
    waits = waits || run.choice.bottleneck == Bottleneck::latency;
    chains = chains || run.choice.bottleneck == Bottleneck::order;
    unsigned useful = most_for_memory;
    if (run.choice.bottleneck == Bottleneck::lock) useful = most_for_a_locked_file;
    if (run.choice.route == Route::mapped && run.place != 0) {
      useful = most_for_windows;
      maps = true;
    }
    by_cores = std::min(by_cores + useful, most_for_memory);
  }
  if (links != 0) by_cores = std::min(by_cores, links * most_for_a_link);

  Tuning tuning;
  tuning.workers = std::max({1U, std::min(by_cores, resources.cores), waits ? for_a_disk : 0});
  if (chains) tuning.workers = for_chains;
  if (resources.threads != 0) tuning.workers = resources.threads;
  tuning.limits.extent_cost = waits ? round_trip_cost : call_cost;
  // Several tasks for each worker, so that all finish at about the same time.
  const std::uint64_t share = (bytes + pieces * tuning.limits.extent_cost) / tuning.workers / 4;
  tuning.limits.bytes = resources.task_bytes != 0
                            ? resources.task_bytes
                            : std::clamp(std::bit_floor(share), least_task,
                                         waits ? base::max_task_bytes : cached_task);
  // Files of a round size then fit whole, with what their segments and calls count for.
  if (resources.task_bytes == 0 && runs.size() > tuning.workers &&
      bytes / runs.size() <= tuning.limits.bytes) {
    const std::uint64_t spare = tuning.limits.bytes / spare_part_of_task;
    tuning.limits.bytes = std::min(tuning.limits.bytes + spare, base::max_task_bytes);
  }
  if (in_stream) {
    tuning.limits.window_bytes = largest_window;
  } else if (maps) {
    tuning.limits.window_bytes =
        std::clamp(std::bit_floor(share), base::max_task_bytes, largest_window);
  }
  return tuning;
}

}  // namespace headrace::engine
