#include "engine/transfer/handover.hpp"

#include <algorithm>
#include <utility>

namespace headrace::engine {

Handover::Handover(const Job& job)
    : pool_size_(job.resources().pool_size()), needs_cuda_(job.may_call_cuda()) {}

bool Handover::resume() noexcept {
  if (position_ == nullptr) return true;
  const std::lock_guard lock(mutex_);
  if (state_ == State::taken) return false;
  state_ = State::busy;
  return true;
}

void Handover::note_waiting() {
  if (position_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  state_ = State::waiting;
}

void Handover::note_past_gate() {
  if (position_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  past_gate_ = true;
}

void Handover::note_planned(const Job& job) {
  if (position_ == nullptr) return;
  job.leave_cufile_to_reaper();
  const auto is_staged = [](const Task& task) { return task.way == Way::staged; };
  const std::lock_guard lock(mutex_);
  uses_staging_ = !on_stream_threads_ && std::ranges::any_of(job.tasks(), is_staged);
}

void Handover::note_moving(const std::shared_ptr<ParallelLoop>& tasks) {
  if (position_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  loop_ = tasks;
  state_ = State::moving;
}

bool Handover::end_tasks() noexcept {
  if (position_ == nullptr) return true;
  const std::lock_guard lock(mutex_);
  return std::exchange(state_, State::busy) != State::shared;
}

void Handover::post(const std::shared_ptr<ParallelLoop>& loop, unsigned tickets, bool brief) {
  bool on_stream_threads = false;
  if (position_ != nullptr) {
    const std::lock_guard lock(mutex_);
    loop_ = loop;
    tickets_ = tickets;
    on_stream_threads = on_stream_threads_;
  }
  Workers& workers = on_stream_threads ? Workers::for_streams() : Workers::instance();
  workers.post(loop, tickets, brief, pool_size_);
}

// The tickets that the workers hold stay good: whoever comes first takes the next number.
void Handover::move_to_stream_threads() {
  on_stream_threads_ = true;
  position_->note_in_stream();
  if (const auto loop = loop_.lock()) {
    Workers::for_streams().post(loop, tickets_, /*brief=*/false, pool_size_);
  }
}

Handover::Taken Handover::take() {
  std::unique_lock lock(mutex_);
  if (on_stream_threads_ || state_ == State::taken) return Taken::nothing;
  if (!needs_cuda_ && past_gate_ && !uses_staging_) {
    move_to_stream_threads();
    return Taken::nothing;
  }
  if (state_ == State::waiting) {
    state_ = State::taken;
    return Taken::job;
  }
  const std::shared_ptr<ParallelLoop> tasks = state_ == State::moving ? loop_.lock() : nullptr;
  if (!tasks) return Taken::nothing;
  state_ = State::shared;
  lock.unlock();
  tasks->cut_short();
  return Taken::tasks;
}

}  // namespace headrace::engine
