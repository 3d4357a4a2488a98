#include "engine/ordered/conductor.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/failure.hpp"
#include "base/trace.hpp"
#include "engine/remote/traffic.hpp"

namespace headrace::engine {
namespace {

constexpr std::size_t reached_at = 0;
constexpr std::size_t released_at = memory::counter_spacing;

std::atomic_ref<std::uint32_t> counter(const memory::StreamLease& lease, std::size_t at) {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(lease.counters.host + at));
}

bool has_ended(const std::shared_ptr<const memory::Tenancy>& tenancy) { return tenancy->ended; }

}  // namespace

Conductor::Conductor(const Job& job, Stages stages, memory::StreamLease lease)
    : job_(job),
      outcome_(job_.outcome().shared_from_this()),
      stages_(std::move(stages)),
      count_(stages_.size()),
      lease_(std::move(lease)),
      // One thread does the chores in the order of their tasks.
      workers_(std::ranges::any_of(job_.tasks(), &Task::chained) ? 1 : job_.workers()),
      pool_size_(job_.resources().pool_size()),
      chores_left_(count_) {
  for (const auto& stage : stages_) after_chores_left_ += stage->chores_after;
}

Conductor::Conductor(std::unique_ptr<Job> job, Stages stages, memory::StreamLease lease,
                     std::shared_ptr<ssize_t> bytes_done)
    : Conductor(*job, std::move(stages), std::move(lease)) {
  own_job_ = std::move(job);
  bytes_done_ = std::move(bytes_done);
}

Conductor::Conductor(std::shared_ptr<TakenTasks> taken, Stages stages, memory::StreamLease lease)
    : Conductor(taken->job, std::move(stages), std::move(lease)) {
  taken_ = std::move(taken);
}

void Conductor::start(const Stream& stream) {
  // Before anything is queued: a full stream blocks this thread until the first stages are served.
  watch_memory([self = shared_from_this()] { return self->look(); });
  std::exception_ptr failure;
  try {
    // Streams share hardware queues. Were a predecessor's work to get behind a wait that depends on
    // it, neither could move.
    for (const auto& earlier : lease_.predecessors) {
      base::poll_until([&] { return earlier->queued.load(); });
    }
    queue(stream.handle());
    watch_context(stream);
  } catch (...) {
    failure = std::current_exception();
    outcome_->fail_with(failure);
    cuda::driver().StreamSynchronize(stream.handle());
    stream_gone_ = true;
  }
  lease_.tenancy->queued = true;
  if (Position* const position = outcome_->position()) position->note_in_stream();
  std::unique_lock lock(mutex_);
  submitting_ = false;
  lock.unlock();
  if (!failure) return;
  const InterruptScope uninterruptible({});
  outcome_->wait();
  std::rethrow_exception(failure);
}

void Conductor::queue(CUstream stream) const {
  std::array<CUstreamBatchMemOpParams, 3> operations = {};
  auto& reach = operations[0].writeValue;
  auto& wait = operations[1].waitValue;
  auto& leave = operations[2].writeValue;
  reach.operation = leave.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  reach.address = leave.address = lease_.counters.device + reached_at;
  wait.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  wait.address = lease_.counters.device + released_at;
  wait.flags = CU_STREAM_WAIT_VALUE_GEQ;
  leave.value = static_cast<std::uint32_t>(count_ + 2);
  for (std::size_t index = 0; index <= count_; ++index) {
    reach.value = wait.value = static_cast<std::uint32_t>(index + 1);
    cuda::check(
        cuda::driver().StreamBatchMemOp(stream, index < count_ ? 2 : 3, operations.data(), 0),
        "queue a wait on the stream");
    if (index < count_) stages_[index]->queue(stream);
  }
}

// A context that has failed drops its queued work, and so the counters would never move again.
void Conductor::watch_context(const Stream& stream) {
  constexpr std::chrono::milliseconds interval(10);
  const Event end = Event::create(stream.context());
  end.record(stream);
  watch([self = shared_from_this(), end, interval, due = base::Clock::now() + interval,
         failures = 0]() mutable {
    if (self->outcome_->done()) return Sight::end;
    if (base::Clock::now() < due) return Sight::nothing_new;
    due = base::Clock::now() + interval;
    try {
      failures = end.done() ? -1 : 0;
    } catch (...) {
      // Only a lasting error means that nothing more will run.
      if (++failures < 2) return Sight::nothing_new;
      self->outcome_->fail(std::current_exception());
      self->stream_gone_ = true;
    }
    return failures == 0 ? Sight::nothing_new : Sight::end;
  });
}

Sight Conductor::look() noexcept {
  std::unique_lock lock(mutex_);
  if (completed_) return Sight::end;
  const bool moved = advance();
  if (completed_) {
    lock.unlock();
    complete();
    return Sight::end;
  }
  return moved ? Sight::progress : Sight::nothing_new;
}

bool Conductor::advance() noexcept {
  const std::uint32_t reached = stream_gone_
                                    ? std::numeric_limits<std::uint32_t>::max()
                                    : counter(lease_, reached_at).load(std::memory_order_acquire);
  bool moved = false;
  while (step(reached)) moved = true;
  if (moved) post_tickets();
  return moved;
}

void Conductor::post_tickets() {
  const auto wanted =
      static_cast<unsigned>(std::min<std::size_t>(chores_.size(), workers_ - tickets_));
  if (wanted != 0) {
    tickets_ += wanted;
    Workers::for_streams().post(shared_from_this(), wanted,
                                /*brief=*/count_ == 1 && chores_.size() <= 2, pool_size_);
  }
}

/// Makes one move, if any is possible.
bool Conductor::step(std::uint32_t reached) {
  if (completed_ || reached == 0 || own_chores_left_ != 0) return false;
  if (!opened_) {
    lease_.tenancy->arrived = true;
    if (!std::all_of(lease_.predecessors.begin(), lease_.predecessors.end(), has_ended))
      return false;
    // One that has failed touches no file.
    const Position* const position = outcome_->position();
    if (position != nullptr && !position->due() && !outcome_->stopping()) return false;
    if (taken_ && !taken_->permits.files_are_free()) return false;
    opened_ = true;
    hand_out(Phase::opening, 0, opens_and_closes() ? 1 : 0);
  } else if (passed_ < std::min(released_, count_) && reached > passed_ + 1) {
    if (!outcome_->stopping()) stages_[passed_]->passed();
    hand_out(Phase::after, passed_, stages_[passed_]->chores_after);
    ++passed_;
  } else if (released_ < begun_ && chores_left_[released_] == 0) {
    if (outcome_->stopping() && blanked_ <= released_) {
      // Some of its chores may have come before the failure, and would leave bytes beyond the hole.
      blanked_ = released_ + 1;
      hand_out(Phase::before, released_, stages_[released_]->chores_before);
    } else {
      release(released_ + 1);
    }
  } else if (begun_ < count_) {
    const auto earlier = stages_[begun_]->follows;
    if (earlier && (*earlier >= passed_ || chores_left_[*earlier] != 0)) return false;
    hand_out(Phase::before, begun_, stages_[begun_]->chores_before);
    ++begun_;
  } else if (released_ < count_ || after_chores_left_ != 0) {
    return false;
  } else if (!closed_) {
    closed_ = true;
    hand_out(Phase::closing, 0, opens_and_closes() ? 1 : 0);
  } else if (released_ == count_) {
    if (bytes_done_) *bytes_done_ = outcome_->bytes_or_errno(job_.request().bytes());
    release(count_ + 1);
  } else {
    completed_ = reached > count_ + 1 && !submitting_;
    return false;
  }
  return true;
}

void Conductor::hand_out(Phase phase, std::size_t stage, std::size_t count) {
  (phase == Phase::before || phase == Phase::after ? chores_left_[stage] : own_chores_left_) =
      count;
  for (std::size_t number = 0; number < count; ++number) chores_.push_back({phase, stage, number});
}

void Conductor::release(std::size_t value) {
  released_ = value;
  counter(lease_, released_at).store(static_cast<std::uint32_t>(value), std::memory_order_release);
}

bool Conductor::take_turn(const Turn& turn) noexcept {
  std::unique_lock lock(mutex_);
  while (!chores_.empty()) {
    const Chore chore = chores_.front();
    chores_.pop_front();
    lock.unlock();
    const bool is_away = send_to_network(chore);
    if (!is_away) run(chore);
    lock.lock();
    if (is_away) continue;
    note_done(chore);
    advance();
    if (completed_) {
      lock.unlock();
      complete();
      return false;
    }
    if (!chores_.empty() && turn.over()) return true;
  }
  --tickets_;
  return false;
}

/// Starts the chore's remote work, if it has any left, and returns whether it did.
bool Conductor::send_to_network(Chore chore) noexcept {
  if (std::exchange(chore.past_network, true) || chore.phase == Phase::opening) return false;
  const auto come_back = [self = shared_from_this(), chore] {
    const std::lock_guard lock(self->mutex_);
    self->chores_.push_front(chore);
    self->post_tickets();
  };
  if (chore.phase == Phase::closing) {
    if (!job_.names_remote() || !job_.request().writes()) return false;
    end_remote(job_, come_back);
    return true;
  }
  const auto [task, slot] =
      stages_[chore.stage]->access_of(chore.phase == Phase::after, chore.number);
  if (task == nullptr || outcome_->stopping() || !job_.is_remote(*task)) return false;
  const TaskInSlot one = {task, slot};
  move_remote(job_, {&one, 1}, come_back);
  return true;
}

void Conductor::run(const Chore& chore) noexcept {
  const base::Trace trace("stream chore", 0);
  try {
    if (!outcome_->stopping()) {
      switch (chore.phase) {
        case Phase::opening:
          return job_.prepare();
        case Phase::before:
          return stages_[chore.stage]->before(chore.number);
        case Phase::after:
          return stages_[chore.stage]->after(chore.number);
        case Phase::closing:
          return job_.finish();
      }
    }
  } catch (...) {
    outcome_->fail(std::current_exception());
  }
  if (chore.phase == Phase::before) stages_[chore.stage]->blank(chore.number);
}

void Conductor::note_done(const Chore& chore) {
  --(chore.phase == Phase::before || chore.phase == Phase::after ? chores_left_[chore.stage]
                                                                 : own_chores_left_);
  if (chore.phase == Phase::after) --after_chores_left_;
}

void Conductor::complete() noexcept {
  const auto release = [this] {
    stages_.clear();
    own_job_.reset();
    memory::end_lease(lease_);
  };
  if (own_job_) return outcome_->complete(job_.request(), release);
  release();
  std::exchange(taken_, {})->then();
}

}  // namespace headrace::engine
