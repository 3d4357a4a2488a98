#include "engine/stream/stream_driver.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "base/failure.hpp"
#include "base/trace.hpp"
#include "engine/async/steps.hpp"

namespace headrace::engine {
namespace {

constexpr std::size_t reached_at = 0;
constexpr std::size_t released_at = memory::counter_spacing;

std::atomic_ref<std::uint32_t> counter(const memory::StreamLease& lease, std::size_t at) {
  return std::atomic_ref(*reinterpret_cast<std::uint32_t*>(lease.counters.host + at));
}

bool has_ended(const std::shared_ptr<const memory::BufferUse>& use) { return use->ended; }

}  // namespace

void StreamDriver::require_threads() {
  Workers::for_streams().require_one();
  watch_memory([] { return Poll::done; });
}

StreamDriver::StreamDriver(const Job& job, StreamStages stages)
    : job_(job),
      outcome_(job.outcome().shared_from_this()),
      all_(std::move(stages)),
      count_(all_.stages.size()),
      loops_(make_loop_queue()),
      states_(count_, StageState::waiting) {}

StreamDriver::StreamDriver(std::unique_ptr<Job> job, StreamStages stages,
                           std::shared_ptr<ssize_t> bytes_done)
    : StreamDriver(*job, std::move(stages)) {
  own_job_ = std::move(job);
  bytes_done_ = std::move(bytes_done);
}

StreamDriver::StreamDriver(std::shared_ptr<TakenTasks> taken, StreamStages stages)
    : StreamDriver(taken->job, std::move(stages)) {
  taken_ = std::move(taken);
}

std::shared_ptr<LoopQueue> StreamDriver::make_loop_queue() {
  // One thread takes the steps of a chain in the order of their tasks.
  const unsigned width = std::ranges::any_of(job_.tasks(), &Task::chained) ? 1 : job_.workers();
  // While every core is busy, a worker sees a buffer fall free sooner than the watcher does. It
  // looks only once its steps are counted, as waking others would delay the end of their stage.
  // Every loop keeps the driver alive.
  const Then look = [this] { advance(std::unique_lock(mutex_)); };
  return std::make_shared<LoopQueue>(Workers::for_streams(), width, job_.resources().pool_size(),
                                     look);
}

void StreamDriver::start(const Stream& stream) {
  // Before anything is queued: a full stream blocks this thread until the first stages are served.
  watch_memory(
      [self = shared_from_this()] { return self->advance(std::unique_lock(self->mutex_)); });
  std::exception_ptr failure;
  try {
    // Streams share hardware queues. Were a predecessor's work to get behind a wait that depends on
    // it, neither could move.
    for (const auto& earlier : all_.lease.predecessors) {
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
  all_.lease.use->queued = true;
  if (Position* const position = outcome_->position()) position->note_in_stream();
  std::unique_lock lock(mutex_);
  submitting_ = false;
  lock.unlock();
  if (!failure) return;
  const InterruptScope uninterruptible({});
  outcome_->wait();
  std::rethrow_exception(failure);
}

void StreamDriver::queue(CUstream stream) const {
  std::array<CUstreamBatchMemOpParams, 3> operations = {};
  auto& reach = operations[0].writeValue;
  auto& wait = operations[1].waitValue;
  auto& leave = operations[2].writeValue;
  reach.operation = leave.operation = CU_STREAM_MEM_OP_WRITE_VALUE_32;
  reach.address = leave.address = all_.lease.counters.device + reached_at;
  wait.operation = CU_STREAM_MEM_OP_WAIT_VALUE_32;
  wait.address = all_.lease.counters.device + released_at;
  wait.flags = CU_STREAM_WAIT_VALUE_GEQ;
  leave.value = static_cast<std::uint32_t>(count_ + 2);
  for (std::size_t index = 0; index <= count_; ++index) {
    reach.value = wait.value = static_cast<std::uint32_t>(index + 1);
    cuda::check(
        cuda::driver().StreamBatchMemOp(stream, index < count_ ? 2 : 3, operations.data(), 0),
        "queue a wait on the stream");
    if (index < count_) all_.stages[index]->queue(stream);
  }
}

// A context that has failed drops its queued work, and so the counters would never move again.
void StreamDriver::watch_context(const Stream& stream) {
  constexpr std::chrono::milliseconds interval(10);
  const Event end = Event::create(stream.context());
  end.record(stream);
  watch([self = shared_from_this(), end, interval, due = base::Clock::now() + interval,
         failures = 0]() mutable {
    if (self->outcome_->done()) return Poll::done;
    if (base::Clock::now() < due) return Poll::idle;
    due = base::Clock::now() + interval;
    try {
      failures = end.done() ? -1 : 0;
    } catch (...) {
      // Only a lasting error means that nothing more will run.
      if (++failures < 2) return Poll::idle;
      self->outcome_->fail(std::current_exception());
      self->stream_gone_ = true;
    }
    return failures == 0 ? Poll::idle : Poll::done;
  });
}

Poll StreamDriver::advance(std::unique_lock<std::mutex> lock) noexcept {
  if (state_ == State::complete) return Poll::done;
  const std::uint32_t reached =
      stream_gone_ ? std::numeric_limits<std::uint32_t>::max()
                   : counter(all_.lease, reached_at).load(std::memory_order_acquire);
  bool moved = false;
  while (step(reached)) moved = true;
  if (state_ != State::complete) return moved ? Poll::progress : Poll::idle;
  lock.unlock();
  complete();
  return Poll::done;
}

bool StreamDriver::step(std::uint32_t reached) {
  switch (state_) {
    case State::waiting:
      return open(reached);
    case State::moving:
      return finish_next(reached) || release_next() || prepare_next() || close();
    case State::closed:
      if (bytes_done_) *bytes_done_ = outcome_->bytes_or_errno(job_.request().bytes());
      release(count_ + 1);
      state_ = State::leaving;
      return true;
    case State::leaving:
      if (reached > count_ + 1 && !submitting_) state_ = State::complete;
      return false;
    case State::opening:
    case State::closing:
    case State::complete:
      break;
  }
  return false;
}

bool StreamDriver::open(std::uint32_t reached) {
  if (reached == 0) return false;
  all_.lease.use->arrived = true;
  if (!std::ranges::all_of(all_.lease.predecessors, has_ended)) return false;
  // One that has failed touches no file.
  const Position* const position = outcome_->position();
  if (position != nullptr && !position->due() && !outcome_->stopping()) return false;
  if (taken_ && !taken_->permits.files_are_free()) return false;

  state_ = own_job_ && job_.needs_finishing() ? State::opening : State::moving;
  if (state_ == State::opening) {
    post(ParallelLoop::of(
             1, outcome_, [this](std::size_t) { job_.prepare(); },
             ending([this] { state_ = State::moving; })),
         1);
  }
  return true;
}

bool StreamDriver::prepare_next() {
  if (next_to_prepare_ == count_) return false;
  const auto earlier = all_.predecessor(next_to_prepare_);
  if (earlier && states_[*earlier] != StageState::done) return false;
  states_[next_to_prepare_] = StageState::preparing;
  begin_steps(next_to_prepare_++, StageState::prepared);
  return true;
}

bool StreamDriver::release_next() {
  if (next_to_release_ == count_) return false;
  StageState& state = states_[next_to_release_];
  if (state == StageState::prepared && outcome_->stopping()) {
    // Also the steps that came before the failure, which would leave bytes beyond the hole.
    state = StageState::blanking;
    begin_steps(next_to_release_, StageState::blanked);
    return true;
  }
  if (state != StageState::prepared && state != StageState::blanked) return false;
  state = StageState::released;
  release(++next_to_release_);
  return true;
}

bool StreamDriver::finish_next(std::uint32_t reached) {
  const std::size_t index = next_to_finish_;
  const bool has_left =
      index != count_ && states_[index] == StageState::released && reached > index + 1;
  if (!has_left) return false;
  if (!outcome_->stopping()) all_.stages[index]->passed();
  states_[index] = StageState::finishing;
  begin_steps(next_to_finish_++, StageState::done);
  return true;
}

bool StreamDriver::close() {
  if (next_to_finish_ != count_ || loops_running_ != 0) return false;
  state_ = own_job_ && job_.needs_finishing() ? State::closing : State::closed;
  if (state_ == State::closed) return true;
  const Then closed = ending([this] { state_ = State::closed; });
  const Then commit = [this, self = shared_from_this(), closed] {
    if (!job_.names_urls() || !job_.request().writes()) return closed();
    // By way of a worker, as the transfer may complete at once.
    commit_urls(job_, [self, closed] { self->post(ParallelLoop::only(closed), 1); });
  };
  post(ParallelLoop::of(1, outcome_, [this](std::size_t) { job_.finish(); }, commit), 1);
  return true;
}

void StreamDriver::release(std::size_t value) const {
  counter(all_.lease, released_at)
      .store(static_cast<std::uint32_t>(value), std::memory_order_release);
}

void StreamDriver::begin_steps(std::size_t index, StageState next) {
  Stage* const stage = all_.stages[index].get();
  const StageState now = states_[index];
  const std::size_t steps =
      now == StageState::finishing ? stage->steps_after() : stage->steps_before();
  if (steps == 0) {
    states_[index] = next;
    return;
  }
  const auto run = [stage, now](std::size_t step) {
    const base::Trace trace("stream step", 0);
    if (now == StageState::blanking) return stage->blank(step);
    now == StageState::preparing ? stage->before(step) : stage->after(step);
  };
  const auto loop = ParallelLoop::of(steps, now == StageState::blanking ? nullptr : outcome_, run,
                                     ending([this, index, next] { states_[index] = next; }));

  const bool reaches_files = now == (stage->direction() == Direction::read ? StageState::preparing
                                                                           : StageState::finishing);
  const auto later = [this](const TaskInSlot& each) { return job_.completes_later(*each.task); };
  if (!reaches_files || outcome_->stopping() || std::ranges::none_of(stage->tasks(), later)) {
    return post(loop, steps);
  }
  const Then begin = [self = shared_from_this(), loop, steps] { self->post(loop, steps); };
  post(ParallelLoop::only([this, stage, begin] { move_async(job_, stage->tasks(), begin); }), 1);
}

void StreamDriver::post(const std::shared_ptr<ParallelLoop>& loop, std::size_t steps) const {
  loops_->add(loop, steps, /*brief=*/count_ == 1 && steps <= 2);
}

Then StreamDriver::ending(std::function<void()> change) {
  ++loops_running_;
  return [self = shared_from_this(), made = std::move(change)] {
    std::unique_lock lock(self->mutex_);
    made();
    --self->loops_running_;
    self->advance(std::move(lock));
  };
}

void StreamDriver::complete() noexcept {
  const auto let_go = [this] {
    all_.stages.clear();
    own_job_.reset();
    memory::end_lease(all_.lease);
  };
  if (own_job_) return outcome_->complete(job_.request(), let_go);
  let_go();
  std::exchange(taken_, {})->then();
}

}  // namespace headrace::engine
