#include "engine/remote/landing.hpp"

#include <atomic>

namespace headrace::engine {
namespace {

// A GPU's link is faster than any network. These are for when the connections keep every core busy,
// and a worker has to wait some milliseconds for one.
constexpr std::size_t most_ready = 48;
constexpr std::size_t most_senders = 4;
// A sender waits once for this many, and no other is called until more are ready.
constexpr std::size_t trays_at_once = 4;
// Sending sooner would keep a core busy with small copies; later, hold a slot for a slow server.
constexpr std::chrono::milliseconds longest_filling(2);

unsigned number_of_thread() {
  static constinit std::atomic<unsigned> next{0};
  thread_local const unsigned number = next++;
  return number;
}

}  // namespace

std::shared_ptr<Landing> Landing::open(const Job& job, std::uint32_t place) {
  Workers::instance().require_one();
  const auto landing = std::make_shared<Landing>(job, place);
  watch_memory([known = std::weak_ptr(landing)] {
    const auto alive = known.lock();
    return alive ? alive->look() : Sight::end;
  });
  return landing;
}

std::uint64_t Landing::take(const Piece& piece, const std::byte* bytes) {
  Berth& berth = berths_[number_of_thread() % berths_.size()];
  std::unique_lock lock(berth.mutex);
  if (const auto taken = berth.tray ? berth.tray->take(piece, bytes) : 0) return taken;
  replace_tray(berth);
  const std::uint64_t taken = berth.tray ? berth.tray->take(piece, bytes) : 0;
  lock.unlock();
  dispatch(std::unique_lock(mutex_));
  return taken;
}

/// For a berth that has a tray.
void Landing::vacate(Berth& berth) {
  const std::lock_guard lock(mutex_);
  ready_.push_back(std::move(berth.tray));
}

void Landing::replace_tray(Berth& berth) {
  const std::lock_guard lock(mutex_);
  if (berth.tray) ready_.push_back(std::move(berth.tray));
  if (ready_.size() < most_ready) berth.tray = cutter_.next(place_);
  refused_ = refused_ || !berth.tray;
}

Sight Landing::look() noexcept {
  const auto stale = base::Clock::now() - longest_filling;
  for (Berth& berth : berths_) {
    const std::unique_lock lock(berth.mutex, std::try_to_lock);
    if (lock && berth.tray && berth.tray->begun() < stale) vacate(berth);
  }
  std::unique_lock lock(mutex_);
  if (closed_) return Sight::end;
  dispatch(std::move(lock));
  return Sight::nothing_new;
}

void Landing::close(Then then) {
  for (Berth& berth : berths_) {
    const std::lock_guard lock(berth.mutex);
    if (berth.tray) vacate(berth);
  }
  std::unique_lock lock(mutex_);
  closed_ = true;
  if (ready_.empty() && senders_ == 0) {
    lock.unlock();
    return then();
  }
  then_ = std::move(then);
  dispatch(std::move(lock));
}

/// Calls another sender if one is needed: without the lock, as it may take this thread's core.
void Landing::dispatch(std::unique_lock<std::mutex> lock) noexcept {
  if (senders_ == most_senders || ready_.size() <= senders_ * trays_at_once) return;
  ++senders_;
  const unsigned pool_size = job_.resources().pool_size();
  lock.unlock();
  Workers::instance().post(shared_from_this(), 1, /*brief=*/true, pool_size);
}

bool Landing::take_turn(const Turn& turn) noexcept {
  std::unique_lock lock(mutex_);
  while (!ready_.empty()) {
    Trays trays;
    for (; !ready_.empty() && trays.size() < trays_at_once; ready_.pop_front()) {
      trays.push_back(std::move(ready_.front()));
    }
    lock.unlock();
    send(trays);
    trays.clear();
    lock.lock();
    if (std::exchange(refused_, false)) {
      lock.unlock();
      storage::remote::resume_paused();
      lock.lock();
    }
    if (!ready_.empty() && turn.over()) return true;
  }
  if (--senders_ != 0) return false;
  const Then then = std::exchange(then_, nullptr);
  lock.unlock();
  if (then) then();
  return false;
}

void Landing::send(const Trays& trays) const noexcept {
  Outcome& outcome = job_.outcome();
  if (outcome.stopping()) return;
  try {
    cuda::LaneLease lane(job_.contexts()[place_ - 1]);
    std::uint64_t bytes = 0;
    for (const auto& tray : trays) {
      tray->queue(job_, lane);
      bytes += tray->payload();
    }
    await_cargo(lane, bytes);
    outcome.count(Direction::read, Route::remote, bytes, /*staged=*/true);
  } catch (...) {
    outcome.fail(std::current_exception());
  }
}

}  // namespace headrace::engine
