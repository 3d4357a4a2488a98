#include "engine/workers/workers.hpp"

#include "base/counters.hpp"
#include "base/fork.hpp"
#include "base/machine.hpp"
#include "headrace/error.hpp"

namespace headrace::engine {

Workers& Workers::instance() {
  static constinit base::PerProcess<Workers> workers;
  return *workers;
}

Workers& Workers::for_streams() {
  static constinit base::PerProcess<Workers> workers;
  return *workers;
}

void Workers::post(const std::shared_ptr<Work>& work, unsigned tickets, bool brief,
                   unsigned pool_size) {
  std::unique_lock lock(mutex_);
  const bool widened = pool_size_.value() != 0 && pool_size > pool_size_.value();
  const std::uint64_t most = std::max<std::uint64_t>(pool_size, pool_size_.value());
  try {
    while (threads_ < std::min<std::uint64_t>(most, running_ + queued() + tickets)) add_thread();
  } catch (const OutOfMemory&) {
    if (threads_ == 0) throw;
  }
  auto& queue = queues_[brief ? 1 : 0];
  queue.insert(queue.end(), tickets, {work, pool_size});
  pool_size_.add(pool_size, tickets);
  note_backlog();
  const bool everyone = widened || tickets >= threads_ - running_;
  lock.unlock();
  if (everyone) {
    posted_.notify_all();
  } else {
    for (unsigned i = 0; i < tickets; ++i) posted_.notify_one();
  }
}

void Workers::require_one() {
  const std::lock_guard lock(mutex_);
  if (threads_ == 0) add_thread();
}

void Workers::add_thread() {
  base::start_thread("hr-worker", [this] { serve(); });
  ++threads_;
  ++base::counters().threads;
}

void Workers::serve() {
  std::unique_lock lock(mutex_);
  for (;;) {
    posted_.wait(lock, [this] { return queued() != 0 && running_ < pool_size_.value(); });
    // Brief work goes first, but only every other time, so that a flood of it starves nothing.
    const bool brief = !queues_[1].empty() && (queues_[0].empty() || !last_was_brief_);
    last_was_brief_ = brief;
    auto& queue = queues_[brief ? 1 : 0];
    Ticket ticket = std::move(queue.front());
    queue.pop_front();
    ++running_;
    note_backlog();

    lock.unlock();
    if (!ticket.work->take_turn(Turn(*this, brief))) ticket.work.reset();
    lock.lock();

    --running_;
    if (ticket.work) {
      queue.push_back(std::move(ticket));
    } else {
      pool_size_.remove(ticket.pool_size);
    }
    note_backlog();
  }
}

void Workers::note_backlog() {
  const bool full = running_ >= std::min<std::uint64_t>(pool_size_.value(), threads_);
  for (std::size_t i = 0; i < queues_.size(); ++i) backlog_[i] = full && !queues_[i].empty();
}

bool Turn::over() const {
  // Long enough that emptying a worker's pipeline at the end of a turn costs little.
  constexpr std::chrono::milliseconds length(4);
  const bool brief_waits = workers_.backlog_[1].load(std::memory_order_relaxed);
  if (brief_waits && !brief_) return true;
  return (brief_waits || workers_.backlog_[0].load(std::memory_order_relaxed)) &&
         base::Clock::now() - start_ > length;
}

}  // namespace headrace::engine
