#include "memory/staging_pool.hpp"

#include "base/counters.hpp"
#include "base/fork.hpp"
#include "base/runners.hpp"
#include "base/settings.hpp"

namespace headrace::memory {
namespace {

constexpr std::size_t slot_bytes = base::max_task_bytes;
// Never lent as spares, so that a small transfer finds a slot while large ones run.
constexpr std::size_t reserve = 2;
// Longer than a borrower takes to ask again. It may never do so.
constexpr std::chrono::milliseconds set_aside_time(50);

}  // namespace

StagingPool& StagingPool::instance() {
  static constinit base::PerProcess<StagingPool> pool;
  return *pool;
}

void StagingPool::set_budget(std::uint64_t staging_bytes) {
  const std::size_t capacity = (staging_bytes - stream_share(staging_bytes)) / slot_bytes;
  if (capacity == capacity_) return;
  const std::lock_guard lock(mutex_);
  capacity_ = capacity;
  shed();
  changed_.notify_all();
}

StagingPool::Slot StagingPool::take() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, mine = next_turn_++] { return turn_ == mine && available() > 0; });
  ++turn_;
  if (contended()) changed_.notify_all();
  return lease();
}

StagingPool::Slot StagingPool::take_spare() {
  const std::lock_guard lock(mutex_);
  return !contended() && available() > reserve ? lease() : nullptr;
}

std::vector<StagingPool::Slot> StagingPool::lend(std::size_t count, bool briefly) {
  std::vector<Slot> slots;  // Outlives the lock, which giving them back takes.
  slots.reserve(count);
  const std::lock_guard lock(mutex_);
  // One who planned before the budget was lowered gets its slots once it is alone.
  if (lent_ != 0 && lent_ + count > most_lent() + (briefly ? 1 : 0)) return slots;
  if (leased_ + std::min(count, most_lent()) > capacity_) {
    set_aside_ = count;
    set_aside_until_ = base::Clock::now() + set_aside_time;
    return slots;
  }
  set_aside_ = 0;
  while (slots.size() < count) slots.push_back(lease(/*lent=*/true));
  return slots;
}

// A lent slot may need a worker to come back, so workers must never wait for those alone.
std::size_t StagingPool::available() const {
  const bool asked = set_aside_ != 0 && base::Clock::now() < set_aside_until_;
  const std::size_t remote = std::min(lent_ + (asked ? set_aside_ : 0), most_lent() + 1);
  const std::size_t taken = leased_ - lent_ + remote;
  const std::size_t capacity = capacity_;
  return capacity > taken ? capacity - taken : 0;
}

StagingPool::Slot StagingPool::lease(bool lent) {
  if (idle_.empty()) idle_.push_back(std::make_unique<StagingBlock>(slot_bytes));
  Slot slot(idle_.back().release(), {lent});
  idle_.pop_back();
  ++leased_;
  if (lent) ++lent_;
  base::counters().staging_bytes_in_use += slot_bytes;
  return slot;
}

void StagingPool::GiveBack::operator()(StagingBlock* block) const noexcept {
  instance().give_back(std::unique_ptr<StagingBlock>(block), lent);
}

void StagingPool::give_back(std::unique_ptr<StagingBlock> block, bool lent) {
  const std::lock_guard lock(mutex_);
  --leased_;
  if (lent) --lent_;
  base::counters().staging_bytes_in_use -= slot_bytes;
  idle_.push_back(std::move(block));
  shed();
  if (contended()) changed_.notify_all();
}

void StagingPool::shed() {
  for (; !idle_.empty() && idle_.size() + leased_ > capacity_; idle_.pop_back()) {
    base::post(base::Runner::reaper, [block = idle_.back().release()] { delete block; });
  }
}

}  // namespace headrace::memory
