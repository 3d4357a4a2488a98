#include "engine/file_order/position.hpp"

#include <mutex>

#include "base/fork.hpp"
#include "engine/api/file_state.hpp"
#include "engine/request/request.hpp"

namespace headrace::engine {
namespace {

struct Positions {
  std::mutex mutex;
  std::uint64_t latest = 0;
};
constinit base::PerProcess<Positions> positions;

bool has_order(const Target& target) { return target.file && target.file->has_order(); }

}  // namespace

std::uint64_t FileOrder::end_of_writes() {
  constexpr std::uint64_t after_all = UINT64_MAX;
  const std::lock_guard lock(positions->mutex);
  std::uint64_t end = 0;
  for (auto& [reads, writes] : ranges) {
    end = writes.tree(after_all).furthest_end({0, base::max_file_size}, after_all, end);
  }
  return end;
}

std::shared_ptr<Position> Position::take(const Request& request, std::weak_ptr<Transfer> transfer) {
  if (std::none_of(request.targets.begin(), request.targets.end(), has_order)) return nullptr;
  auto position = std::make_shared<Position>();
  position->transfer_ = std::move(transfer);
  position->collect(request);

  const std::lock_guard lock(positions->mutex);
  position->serial_ = ++positions->latest;
  for (Use& use : position->uses_) {
    use.ranges.owner = position.get();
    use.ranges.serial = position->serial_;
    use.set(/*in_stream=*/false).add(use.ranges);
  }
  position->wait_for_next();
  return position;
}

// Makes the uses in the order of their targets, each target's reads first.
void Position::collect(const Request& request) {
  for (std::size_t index = 0; index < request.targets.size(); ++index) {
    const Target& target = request.targets[index];
    if (!has_order(target)) continue;
    if (target.reads) uses_.push_back({target.file->order(), index, /*writes=*/false});
    if (target.writes) uses_.push_back({target.file->order(), index, /*writes=*/true});
  }
  for (const Entry& entry : request.entries) {
    for (const Piece& piece : request.pieces_of(entry)) {
      const Target& target = request.targets[piece.target];
      if (piece.size == 0 || !has_order(target)) continue;
      auto use = std::ranges::lower_bound(uses_, piece.target, {}, &Use::target);
      if (entry.direction == Direction::write && !use->writes) ++use;
      // Such writes all meet at the first byte.
      const std::uint64_t start = use->writes && target.file->writes_in_order() ? 0 : piece.offset;
      // Any write may move the end of the file.
      use->ranges.add(entry.from_end ? storage::Bounds{0, base::max_file_size}
                                     : storage::Bounds{start, piece.offset + piece.size});
    }
  }
}

Position* Position::find_earlier(Cursor& cursor, bool also_in_streams) {
  for (; cursor.use < uses_.size(); cursor = {cursor.use + 1, 0}) {
    Use& use = uses_[cursor.use];
    std::array<const RangeTree*, 4> rivals = {};
    std::size_t count = 0;
    for (auto& [reads, writes] : std::span(use.file->ranges).first(also_in_streams ? 2 : 1)) {
      if (writes.has_others_than(use.ranges)) rivals[count++] = &writes.tree(serial_);
      if (use.writes && reads.has_others_than(use.ranges)) rivals[count++] = &reads.tree(serial_);
    }
    if (count == 0) continue;
    for (const auto& ranges = use.ranges.sorted(); cursor.range < ranges.size(); ++cursor.range) {
      RangeTree::Found found;
      for (const RangeTree* tree : std::span(rivals).first(count)) {
        tree->find_latest(ranges[cursor.range], serial_, found);
      }
      if (found.owner != nullptr) return found.owner;
    }
  }
  return nullptr;
}

void Position::wait_for_next() noexcept {
  if (Position* const earlier = find_earlier(cleared_, /*also_in_streams=*/true)) {
    earlier->waiters_.push_back(shared_from_this());
  } else {
    due_.store(true, std::memory_order_release);
  }
}

bool Position::call_when_due(std::function<void()> wake) {
  if (due()) return false;
  const std::lock_guard lock(positions->mutex);
  if (due() || stopped_) return false;
  wake_ = std::move(wake);
  return true;
}

void Position::stop_waiting() noexcept {
  std::unique_lock lock(positions->mutex);
  stopped_ = true;
  const std::function<void()> wake = std::exchange(wake_, {});
  lock.unlock();
  if (wake) wake();
}

std::vector<Position::Use> Position::remove_ranges() noexcept {
  gone_ = true;
  for (Use& use : uses_) use.set(in_stream_).remove(use.ranges);
  return std::exchange(uses_, {});
}

void Position::end(std::atomic<bool>& done) noexcept {
  std::unique_lock lock(positions->mutex);
  const std::vector<Use> uses = remove_ranges();
  done.store(true, std::memory_order_release);
  lock.unlock();
}

void Position::leave() noexcept {
  std::vector<std::function<void()>> wakes;
  std::unique_lock lock(positions->mutex);
  const std::vector<Use> uses = remove_ranges();
  const std::function<void()> own = std::exchange(wake_, {});
  for (const auto& waiter : std::exchange(waiters_, {})) {
    if (waiter->gone_) continue;
    waiter->wait_for_next();
    if (waiter->due() && waiter->wake_) wakes.push_back(std::exchange(waiter->wake_, {}));
  }
  lock.unlock();
  for (const auto& wake : wakes) wake();
}

std::uint64_t Position::furthest_write(std::size_t target) {
  if (due()) return 0;
  const std::lock_guard lock(positions->mutex);
  const auto use = std::ranges::lower_bound(uses_, target, {}, &Use::target);
  if (use == uses_.end() || use->target != target || use->writes) return 0;
  std::uint64_t end = 0;
  for (auto& [reads, writes] : use->file->ranges) {
    const RangeTree& tree = writes.tree(serial_);
    for (const auto range : use->ranges.sorted()) end = tree.furthest_end(range, serial_, end);
  }
  return end;
}

void Position::note_in_stream() noexcept {
  const std::lock_guard lock(positions->mutex);
  if (in_stream_.exchange(true)) return;
  for (Use& use : uses_) {
    use.set(/*in_stream=*/false).remove(use.ranges);
    use.set(/*in_stream=*/true).add(use.ranges);
  }
}

std::shared_ptr<Position> Position::earlier_outside_streams() {
  if (due()) return nullptr;
  const std::lock_guard lock(positions->mutex);
  Position* const earlier = find_earlier(cleared_outside_streams_, /*also_in_streams=*/false);
  return earlier != nullptr ? earlier->shared_from_this() : nullptr;
}

}  // namespace headrace::engine
