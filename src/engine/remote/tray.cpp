#include "engine/remote/tray.hpp"

#include <mutex>

#include "base/copy_past_cache.hpp"
#include "base/settings.hpp"
#include "memory/staging_pool.hpp"

namespace headrace::engine {

struct SharedSlot {
  memory::StagingPool::Slot block;
  std::mutex pinning;  // Its trays may be sent side by side.
};

Tray::Tray(std::shared_ptr<SharedSlot> slot, std::uint64_t offset, std::uint32_t place)
    : slot_(std::move(slot)), offset_(offset), cargo_(Direction::read, place, capacity) {}

std::uint64_t Tray::take(const Piece& piece, const std::byte* bytes) {
  const Segment segment = cargo_.add(piece);
  if (segment.size == 0) return 0;
  base::copy_past_cache(slot_->block->data() + offset_ + segment.at, bytes, segment.size);
  return segment.size;
}

void Tray::queue(const Job& job, cuda::LaneLease& lane) const {
  std::unique_lock lock(slot_->pinning);
  const memory::SlotView whole = slot_->block->pin_for(job.context_of(cargo_.task()));
  lock.unlock();
  cargo_.queue(job, whole.part(offset_, capacity), lane);
}

std::unique_ptr<Tray> TrayCutter::next(std::uint32_t place) {
  std::shared_ptr<SharedSlot> slot = slot_.lock();
  if (!slot || cut_ + Tray::capacity > base::max_task_bytes) {
    auto lent = memory::StagingPool::instance().lend(1, /*briefly=*/true);
    if (lent.empty()) return nullptr;
    slot = std::make_shared<SharedSlot>();
    slot->block = std::move(lent.front());
    slot_ = slot;
    cut_ = 0;
  }
  return std::make_unique<Tray>(std::move(slot), std::exchange(cut_, cut_ + Tray::capacity), place);
}

}  // namespace headrace::engine
