#include "engine/transfer/transfer.hpp"

#include "base/logging.hpp"
#include "engine/async/steps.hpp"
#include "engine/transfer/admission.hpp"
#include "engine/transfer/handover.hpp"
#include "engine/transfer/opening.hpp"
#include "engine/workers/watcher.hpp"
#include "engine/workers/worker_driver.hpp"
#include "headrace/error.hpp"
#include "headrace/interrupt.hpp"

namespace headrace::engine {
namespace {

// Up to these, waking workers would take a blocking caller longer than doing the work itself, and a
// transfer counts as brief.
constexpr std::uint64_t most_bytes_for_caller = 512 * KiB;
constexpr std::size_t most_brief_tasks = 8;

}  // namespace

/// Takes a job through its steps: the gate, its position, opening, planning, moving. No step waits
/// for another: whichever thread ends one begins the next.
class Transfer : public std::enable_shared_from_this<Transfer> {
 public:
  static std::shared_ptr<Transfer> admitted(Request request, const After& after, bool allow_short) {
    auto job = std::make_unique<Job>(std::move(request), allow_short, /*in_stream=*/false);
    auto self = std::make_shared<Transfer>(std::move(job));
    self->adopt(
        admit(*self->job_, [&] { self->gate_ = cuda::Gate(after, self->job_->contexts()); }, self));
    return self;
  }

  explicit Transfer(std::unique_ptr<Job> job) : job_(std::move(job)), handover_(*job_) {}

  const std::shared_ptr<Outcome>& outcome() const noexcept { return outcome_; }

  void start() noexcept { step(&Transfer::pass_gate); }

  /// For a caller that is going to wait anyway.
  void start_here() noexcept {
    const InterruptScope uninterruptible({});
    step(&Transfer::pass_gate_here);
  }

  void start_planned() noexcept {
    adopt(job_->outcome().shared_from_this());
    const bool is_empty = job_->tasks().empty() && !job_->has_async_half();
    step(is_empty ? &Transfer::move_planned : &Transfer::await_position);
  }

  Remainder give_up() {
    switch (handover_.take()) {
      case Handover::Taken::job:
        job_->enter_stream();
        return {std::move(job_), std::move(gate_), nullptr};
      case Handover::Taken::tasks:
        return {nullptr, {}, withdraw_tasks()};
      case Handover::Taken::nothing:
        break;
    }
    return {};
  }

 private:
  using Step = void (Transfer::*)();

  void adopt(std::shared_ptr<Outcome> outcome) noexcept {
    outcome_ = std::move(outcome);
    position_ = outcome_->position();
    handover_.set_position(position_);
  }

  // Nothing could end the transfer if this failed, so a lack of memory ends the process.
  std::shared_ptr<TakenTasks> withdraw_tasks() noexcept {
    const auto ended = [self = shared_from_this(), finish = then_on_worker(&Transfer::finish)] {
      // At once, as the workers that the transfer still waits for may be waiting for CUDA.
      self->position_->leave();
      self->end_tasks(finish);
    };
    return std::make_shared<TakenTasks>(TakenTasks{*job_, permits_, permits_.withdraw(), ended});
  }

  /// A step either hands the transfer on or throws; never both.
  void step(Step next) noexcept {
    if (!handover_.resume()) return;
    try {
      if (!outcome_->stopping()) return (this->*next)();
    } catch (...) {
      outcome_->fail(std::current_exception());
    }
    if (handover_.resume()) complete();
  }

  Then then(Step next) {
    return [self = shared_from_this(), next] { self->step(next); };
  }

  /// The same for a thread that must not be held up by a step.
  Then then_on_worker(Step next) {
    return [self = shared_from_this(), next] {
      try {
        self->post(ParallelLoop::only(self->then(next)), 1, 1);
      } catch (...) {
        self->outcome_->fail(std::current_exception());
        if (self->handover_.resume()) self->complete();
      }
    };
  }

  void pass_gate_here() {
    const auto may_start = [this] {
      return gate_.open() && (position_ == nullptr || position_->due());
    };
    if (!base::spin_until(may_start)) return pass_gate();
    handover_.note_past_gate();
    unclamped_ = position_ == nullptr && job_->fits_last_size();
    plan_here();
  }

  void plan_here() {
    if (!unclamped_) job_->clamp();
    job_->plan();
    move(/*on_caller=*/true);
  }

  void pass_gate() {
    if (gate_.was_open()) return await_position();
    handover_.note_waiting();
    watch([self = shared_from_this()] { return self->look_at_gate(); });
  }

  Poll look_at_gate() noexcept {
    try {
      bool passes = false;
      const auto look = [&] { passes = outcome_->stopping() || gate_.open(); };
      if (!handover_.unless_taken(look)) return Poll::done;
      if (!passes) return Poll::idle;
    } catch (...) {
      outcome_->fail(std::current_exception());
    }
    step(&Transfer::await_position);
    return Poll::done;
  }

  void await_position() {
    if (position_ == nullptr)
      return job_->planned() ? move_planned() : then_on_worker(&Transfer::open)();
    handover_.note_past_gate();
    const Then wake = then_on_worker(&Transfer::begin_when_due);
    handover_.note_waiting();
    // A cancellation may have come before there was a position to tell.
    if (outcome_->stopping() || !position_->call_when_due(wake)) wake();
  }

  void begin_when_due() { job_->planned() ? move_planned() : open(); }

  void open() {
    const auto post_loop = [self = shared_from_this()](const auto& loop, unsigned workers) {
      self->post(loop, workers, workers);
    };
    open_files(*job_, post_loop, then(&Transfer::plan));
  }

  void plan() {
    job_->plan();
    move_planned();
  }

  void move_planned() { move(/*on_caller=*/false); }

  void move(bool on_caller) {
    job_->prepare();
    const std::size_t count = job_->tasks().size();
    handover_.note_planned(*job_);
    if (base::logs(LogLevel::debug)) {
      base::log(LogLevel::debug, "{}: {} tasks for up to {} workers", job_->request().describe(),
                count, job_->workers());
    }
    if (position_ != nullptr) permits_.track(job_->tasks());
    const auto visit = [this, job = job_.get(),
                        tasks = std::span(job_->tasks())](ParallelLoop::Cursor& cursor) {
      move_tasks(*job, tasks, permits_, cursor);
    };
    if (job_->has_async_half()) {
      const auto start = [this, count, visit](std::size_t way, const storage::Done& done) {
        const Then ended = [done] { done(nullptr); };
        if (way == 0) return move_runs(*job_, ended);
        if (way == 1) return move_through_buffers(*job_, ended);
        inline_half_ended_ = done;
        count == 0 ? then_end_tasks()()
                   : share_out(loop(count, visit, then_end_tasks()), count, /*here=*/false);
      };
      storage::fan_out(3, 3, failing(*outcome_), start, then_on_worker(&Transfer::finish));
    } else if (count == 0) {
      finish();
    } else {
      const bool here =
          on_caller ? outcome_->progress().total <= most_bytes_for_caller : count == 1;
      if (unclamped_ && count == 1) return move_unclamped();
      if (here && position_ == nullptr) {
        return ParallelLoop(count, outcome_, visit, [this] { step(&Transfer::finish); }).run_here();
      }
      share_out(loop(count, visit, then_end_tasks()), count, here);
    }
  }

  Then then_end_tasks() {
    return [self = shared_from_this()] { self->end_tasks([&] { self->step(&Transfer::finish); }); };
  }

  void end_tasks(const Then& finish) noexcept {
    if (!handover_.end_tasks()) return;
    if (!inline_half_ended_) return finish();
    // Only files that complete inline have an order, so nobody need wait for the other half.
    if (position_ != nullptr) position_->leave();
    std::exchange(inline_half_ended_, {})(nullptr);
  }

  void move_unclamped() {
    const auto visit = [this](ParallelLoop::Cursor& cursor) {
      try {
        move_tasks(*job_, job_->tasks(), permits_, cursor);
      } catch (const EndOfFile&) {
        unclamped_ = false;  // The file has shrunk since its size was last asked for.
      }
    };
    ParallelLoop(1, outcome_, visit, [this] {
      step(unclamped_ ? &Transfer::finish : &Transfer::plan_here);
    }).run_here();
  }

  /// Once the tasks are moving, only their loop may end the transfer, so this must not throw then.
  void share_out(const std::shared_ptr<ParallelLoop>& tasks, std::size_t count, bool here) {
    const unsigned workers = job_->workers();
    if (!here && position_ != nullptr) Workers::instance().require_one();
    handover_.note_moving(tasks);
    here ? tasks->run_here() : post(tasks, count, workers);
  }

  std::shared_ptr<ParallelLoop> loop(std::size_t count,
                                     std::function<void(ParallelLoop::Cursor&)> visit,
                                     Then after) const {
    return std::make_shared<ParallelLoop>(count, outcome_, std::move(visit), std::move(after));
  }

  void post(const std::shared_ptr<ParallelLoop>& work, std::size_t count, unsigned workers) {
    handover_.post(work, static_cast<unsigned>(std::min<std::size_t>(count, workers)),
                   /*brief=*/count <= most_brief_tasks);
  }

  void finish() {
    job_->finish();
    complete();
  }

  // Tickets may outlive the transfer, so its files are let go here and not by the destructor.
  void complete() noexcept {
    if (job_->names_urls() && job_->request().writes() && !std::exchange(committed_, true)) {
      return commit_urls(*job_, then_on_worker(&Transfer::complete));
    }
    gate_ = {};
    outcome_->complete(job_->request(), [this] { job_.reset(); });
  }

  std::unique_ptr<Job> job_;
  cuda::Gate gate_;
  Handover handover_;
  TaskPermits permits_;
  storage::Done inline_half_ended_;  // Only beside an async half.
  std::shared_ptr<Outcome> outcome_;
  Position* position_ = nullptr;  // The outcome's.
  bool unclamped_ = false;
  bool committed_ = false;
};

Future submit(Request request, const After& after, bool allow_short) {
  const auto transfer = Transfer::admitted(std::move(request), after, allow_short);
  transfer->start();
  return transfer->outcome()->future();
}

void move_planned(std::unique_ptr<Job> job) {
  std::make_shared<Transfer>(std::move(job))->start_planned();
}

Remainder take_from_workers(Transfer& transfer) { return transfer.give_up(); }

std::uint64_t run(Request request, const After& after) {
  const auto transfer = Transfer::admitted(std::move(request), after, /*allow_short=*/true);
  transfer->start_here();
  const Future future = transfer->outcome()->future();
  try {
    return future.result();
  } catch (...) {
    future.cancel();  // The wait may have been interrupted. The destructor waits for the workers.
    throw;
  }
}

}  // namespace headrace::engine
