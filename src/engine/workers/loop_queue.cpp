#include "engine/workers/loop_queue.hpp"

#include <algorithm>

namespace headrace::engine {

void LoopQueue::add(std::shared_ptr<ParallelLoop> loop, std::size_t count, bool brief) {
  std::unique_lock lock(mutex_);
  loops_.push_back(std::move(loop));
  const auto more = static_cast<unsigned>(std::min<std::size_t>(count, width_ - tickets_));
  tickets_ += more;
  lock.unlock();
  if (more != 0) workers_.post(shared_from_this(), more, brief, pool_size_);
}

bool LoopQueue::take_turn(const Turn& turn) noexcept {
  std::unique_lock lock(mutex_);
  while (!loops_.empty()) {
    const std::shared_ptr<ParallelLoop> loop = loops_.front();
    lock.unlock();
    if (loop->take_turn(turn)) return true;
    on_leaving_();
    lock.lock();
    if (!loops_.empty() && loops_.front() == loop) loops_.pop_front();
    if (!loops_.empty() && turn.over()) return true;
  }
  --tickets_;
  return false;
}

}  // namespace headrace::engine
