#include "memory/stream_staging.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <span>
#include <tuple>
#include <utility>

#include "base/counters.hpp"
#include "base/fork.hpp"
#include "base/runners.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::memory {
namespace {

constexpr std::size_t cells_per_block = stream_block_bytes / stream_cell_bytes;
constexpr std::size_t counter_page_bytes = 64 * KiB;
constexpr std::size_t counter_pair_bytes = 2 * counter_spacing;

using Tenant = std::shared_ptr<const BufferUse>;

bool holds(const Tenant& tenant) { return tenant && !tenant->ended; }

StreamIdentity identity_of(const Stream& stream) {
  CUstream handle = stream.handle();
  return {stream.context().handle(), handle != nullptr ? handle : CU_STREAM_LEGACY,
          handle == CU_STREAM_PER_THREAD ? std::this_thread::get_id() : std::thread::id()};
}

struct Block {
  Block(std::size_t size, bool counted) : memory(size, counted) {}

  std::mutex pinning;  // Held across calls into CUDA, so never inside the pool's mutex.
  StagingBlock memory;
  std::vector<std::pair<Context, SlotView>> views;
  std::array<Tenant, cells_per_block> latest;  // To be given each cell.
  std::vector<std::size_t> free_pairs;         // Of a page of counters.

  std::optional<SlotView> view_for(Context context) const {
    for (const auto& [user, view] : views) {
      if (user == context) return view;
    }
    return {};
  }
};

std::shared_ptr<Block> make_block(std::size_t size, bool counted) {
  return {new Block(size, counted),
          [](Block* block) { base::post(base::Runner::reaper, [block] { delete block; }); }};
}

struct Spot {
  std::shared_ptr<Block> block;
  std::size_t first = 0;
  std::size_t count = 0;

  std::span<Tenant> cells() const { return std::span(block->latest).subspan(first, count); }
};

/// Lower is better. A stream's own transfers take turns anyway, so sharing with them is free, and
/// leaves idle memory to other streams. Of other streams, one that is moving will be done soonest.
auto cost_of(const Spot& spot, const StreamIdentity& stream) {
  bool parked = false;
  bool idle = false;
  std::uint64_t latest_stranger = 0;
  for (const Tenant& tenant : spot.cells()) {
    idle = idle || !holds(tenant);
    if (!holds(tenant) || tenant->stream == stream) continue;
    parked = parked || !tenant->arrived;
    latest_stranger = std::max(latest_stranger, tenant->serial);
  }
  return std::tuple(parked, latest_stranger, idle);
}

bool waits_for_another(const Spot& spot, const StreamIdentity& stream) {
  return std::get<1>(cost_of(spot, stream)) != 0;
}

class Pool {
 public:
  void set_budget(std::uint64_t staging_bytes) {
    const std::size_t most = stream_share(staging_bytes) / stream_block_bytes;
    if (most == most_blocks_) return;
    const std::lock_guard lock(mutex_);
    most_blocks_ = most;
    shed();
  }

  std::optional<StreamLease> lease(const Stream& stream, std::size_t count, std::size_t size) {
    const Context context = stream.context();
    const StreamIdentity identity = identity_of(stream);
    for (;;) {
      std::unique_lock lock(mutex_);
      std::vector<Spot> spots;
      while (spots.size() < count) {
        const Spot spot = best_spot(spots, size / stream_cell_bytes, identity);
        const bool is_free_so_far = !spots.empty() && !waits_for_another(spots.front(), identity);
        if (is_free_so_far && waits_for_another(spot, identity)) break;
        spots.push_back(spot);
      }
      const std::shared_ptr<Block> page = page_with_free_pair();
      std::shared_ptr<Block> unpinned = page->view_for(context) ? nullptr : page;
      for (const Spot& spot : spots) {
        if (!spot.block->view_for(context)) unpinned = spot.block;
      }
      if (!unpinned) return assign(spots, *page, stream);

      lock.unlock();
      const std::lock_guard pinning(unpinned->pinning);
      const SlotView view = unpinned->memory.pin_for(context);
      if (view.device == 0) return {};
      const std::lock_guard again(mutex_);
      unpinned->views.emplace_back(context, view);
    }
  }

  void end(const StreamLease& lease) {
    const std::lock_guard lock(mutex_);
    for (const auto& page : pages_) {
      const auto at = base::address_of(lease.counters.host) - base::address_of(page->memory.data());
      if (at < counter_page_bytes) page->free_pairs.push_back(at);
    }
    lease.use->ended = true;
    shed();
  }

 private:
  Spot best_spot(const std::vector<Spot>& taken, std::size_t cells, const StreamIdentity& stream) {
    std::optional<Spot> best;
    // If the budget was lowered under this transfer, it gets what it planned on all the same.
    const std::size_t most =
        std::max<std::size_t>(most_blocks_, taken.size() * cells / cells_per_block + 1);
    const std::size_t usable = std::min(blocks_.size(), most);
    for (const auto& block : std::span(blocks_).first(usable)) {
      for (Spot spot = {block, 0, cells}; spot.first < cells_per_block; spot.first += cells) {
        const auto same = [&](const Spot& other) {
          return other.block == block && other.first == spot.first;
        };
        if (std::any_of(taken.begin(), taken.end(), same)) continue;
        if (!best || cost_of(spot, stream) < cost_of(*best, stream)) best = spot;
      }
    }
    if (best && !(waits_for_another(*best, stream) && blocks_.size() < most)) return *best;
    return {blocks_.emplace_back(make_block(stream_block_bytes, true)), 0, cells};
  }

  std::shared_ptr<Block> page_with_free_pair() {
    for (const auto& page : pages_) {
      if (!page->free_pairs.empty()) return page;
    }
    const auto page = pages_.emplace_back(make_block(counter_page_bytes, false));
    for (std::size_t at = 0; at < counter_page_bytes; at += counter_pair_bytes) {
      page->free_pairs.push_back(at);
    }
    return page;
  }

  // NOLINTBEGIN(bugprone-unchecked-optional-access): every block has been pinned
  StreamLease assign(const std::vector<Spot>& spots, Block& page, const Stream& stream) {
    StreamLease lease;
    lease.use = std::make_shared<BufferUse>();
    lease.use->serial = ++serial_;
    lease.use->stream = identity_of(stream);
    for (const Spot& spot : spots) {
      lease.buffers.push_back(
          spot.block->view_for(stream.context())
              ->part(spot.first * stream_cell_bytes, spot.count * stream_cell_bytes));
      for (Tenant& tenant : spot.cells()) {
        auto& earlier = lease.predecessors;
        if (holds(tenant) && (earlier.empty() || earlier.back() != tenant))
          earlier.push_back(tenant);
        tenant = lease.use;
      }
    }
    lease.counters =
        page.view_for(stream.context())->part(page.free_pairs.back(), counter_pair_bytes);
    page.free_pairs.pop_back();
    std::memset(lease.counters.host, 0, counter_pair_bytes);
    count_use();
    return lease;
  }
  // NOLINTEND(bugprone-unchecked-optional-access)

  void shed() {
    for (std::size_t index = blocks_.size(); index > most_blocks_; --index) {
      const auto block = blocks_.begin() + static_cast<std::ptrdiff_t>(index - 1);
      if (std::none_of((*block)->latest.begin(), (*block)->latest.end(), holds))
        blocks_.erase(block);
    }
    count_use();
  }

  void count_use() {
    std::uint64_t bytes = 0;
    for (const auto& block : blocks_) {
      for (const Tenant& tenant : block->latest) bytes += holds(tenant) ? stream_cell_bytes : 0;
    }
    base::counters().staging_bytes_in_use += bytes - std::exchange(bytes_in_use_, bytes);
  }

  std::mutex mutex_;
  std::atomic<std::size_t> most_blocks_ = 0;
  std::vector<std::shared_ptr<Block>> blocks_;
  std::vector<std::shared_ptr<Block>> pages_;
  std::uint64_t serial_ = 0;
  std::uint64_t bytes_in_use_ = 0;
};

constinit base::PerProcess<Pool> pool;

}  // namespace

void set_stream_budget(std::uint64_t staging_bytes) { pool->set_budget(staging_bytes); }

std::optional<StreamLease> lease_for(const Stream& stream, std::size_t count, std::size_t size) {
  return pool->lease(stream, count, size);
}

void end_lease(const StreamLease& lease) { pool->end(lease); }

}  // namespace headrace::memory
