#include "engine/transfer.hpp"

#include "base/logging.hpp"
#include "engine/admission.hpp"
#include "engine/movers/mover.hpp"
#include "engine/remote/traffic.hpp"
#include "engine/watcher.hpp"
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

  explicit Transfer(std::unique_ptr<Job> job)
      : job_(std::move(job)),
        pool_size_(job_->resources().pool_size()),
        needs_cuda_(job_->may_call_cuda()) {}

  const std::shared_ptr<Outcome>& outcome() const noexcept { return outcome_; }

  void start() noexcept { step(&Transfer::pass_gate); }

  /// For a caller that is going to wait anyway.
  void start_here() noexcept {
    const InterruptScope uninterruptible({});
    step(&Transfer::pass_gate_here);
  }

  void start_planned() noexcept {
    adopt(job_->outcome().shared_from_this());
    const bool is_empty = job_->tasks().empty() && job_->remote_runs().empty();
    step(is_empty ? &Transfer::move_planned : &Transfer::await_position);
  }

  Remainder give_up() {
    std::unique_lock lock(mutex_);
    if (!needs_cuda_ && past_gate_ && !uses_staging_ && state_ != State::taken) {
      if (std::exchange(with_streams_, true)) return {};
      position_->note_in_stream();
      if (const auto sweep = sweep_.lock()) {
        Workers::for_streams().post(sweep, std::max(tickets_, 1U), /*brief=*/false, pool_size_);
      }
      return {};
    }
    if (with_streams_ || (state_ != State::waiting && state_ != State::moving)) return {};
    if (job_->contexts().size() > 1) return {};  // A stream serves one.
    std::size_t tasks_done = 0;
    if (state_ == State::moving) {
      const std::shared_ptr<Sweep> sweep = sweep_.lock();
      if (!sweep) return {};
      state_ = State::halting;
      lock.unlock();
      tasks_done = sweep->cut_short();
      lock.lock();
      halted_.wait(lock, [this] { return state_ != State::halting; });
    }
    state_ = State::taken;
    job_->enter_stream(tasks_done);
    return {std::move(job_), std::move(gate_)};
  }

 private:
  using Step = void (Transfer::*)();

  /// Only a transfer with a position can be taken, so the others keep no state.
  enum class State : std::uint8_t {
    busy,     ///< In a step, or between two that follow at once.
    waiting,  ///< For its gate, its position or a first worker. It has touched no file.
    moving,   ///< Its tasks are being handed out by `sweep_`.
    halting,  ///< Someone waits for the tasks under way, to take the rest.
    taken,
  };

  static bool is_staged(const Task& task) { return task.way == Way::staged; }

  void adopt(std::shared_ptr<Outcome> outcome) noexcept {
    outcome_ = std::move(outcome);
    position_ = outcome_->position();
  }

  void enter(State state) {
    if (position_ == nullptr) return;
    const std::lock_guard lock(mutex_);
    state_ = state;
  }

  /// Returns whether the job is still this object's to drive.
  bool resume() noexcept {
    if (position_ == nullptr) return true;
    const std::lock_guard lock(mutex_);
    if (state_ == State::halting || state_ == State::taken) {
      state_ = State::taken;
      halted_.notify_all();
      return false;
    }
    state_ = State::busy;
    return true;
  }

  /// A step either hands the transfer on or throws; never both.
  void step(Step next) noexcept {
    if (!resume()) return;
    try {
      if (!outcome_->stopping()) return (this->*next)();
    } catch (...) {
      outcome_->fail(std::current_exception());
    }
    if (resume()) complete();
  }

  Then then(Step next) {
    return [self = shared_from_this(), next] { self->step(next); };
  }

  /// The same for a thread that must not be held up by a step.
  Then then_on_worker(Step next) {
    return [self = shared_from_this(), next] {
      try {
        self->post(
            self->sweep(1, [](Sweep::Cursor& cursor) { cursor.next(); }, self->then(next)), 1, 1);
      } catch (...) {
        self->outcome_->fail(std::current_exception());
        if (self->resume()) self->complete();
      }
    };
  }

  void pass_gate_here() {
    const auto may_start = [this] {
      return gate_.open() && (position_ == nullptr || position_->due());
    };
    if (!base::spin_until(may_start)) return pass_gate();
    note_past_gate();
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
    enter(State::waiting);
    watch([self = shared_from_this()] { return self->look_at_gate(); });
  }

  Sight look_at_gate() noexcept {
    try {
      const std::lock_guard lock(mutex_);
      if (state_ == State::taken) return Sight::end;
      if (!outcome_->stopping() && !gate_.open()) return Sight::nothing_new;
    } catch (...) {
      outcome_->fail(std::current_exception());
    }
    step(&Transfer::await_position);
    return Sight::end;
  }

  void note_past_gate() {
    if (position_ == nullptr) return;
    const std::lock_guard lock(mutex_);
    past_gate_ = true;
  }

  void await_position() {
    if (position_ == nullptr) return job_->planned() ? move_planned() : open_files();
    note_past_gate();
    const Then wake = then_on_worker(&Transfer::begin_when_due);
    enter(State::waiting);
    // A cancellation may have come before there was a position to tell.
    if (outcome_->stopping() || !position_->call_when_due(wake)) wake();
  }

  void begin_when_due() {
    if (job_->planned()) return move_planned();
    job_->names_remote() || !job_->unopened().empty() ? open_files() : create_files();
  }

  void open_files() {
    if (!job_->names_remote()) return open_paths();
    open_remote(*job_, then_on_worker(&Transfer::open_paths));
  }

  // Missing files are created only once nothing else stands in the way.
  void open_paths() { open_each(job_->unopened(), /*create=*/false, &Transfer::create_files); }

  void create_files() {
    job_->clamp();
    auto missing = job_->unopened();
    if (missing.empty()) return plan();
    open_each(std::move(missing), /*create=*/true, &Transfer::plan);
  }

  /// Goes through a worker even with nothing to open, as the next step may block.
  void open_each(std::vector<std::uint32_t> targets, bool create, Step next) {
    const std::size_t count = std::max<std::size_t>(targets.size(), 1);
    const auto open = [job = job_.get(), create, all = std::move(targets)](Sweep::Cursor& cursor) {
      while (const auto number = cursor.next()) {
        if (!all.empty()) job->open(all[*number], create);
      }
    };
    post(sweep(count, open, then(next)), count, job_->resources().widest());
  }

  void plan() {
    job_->plan();
    move_planned();
  }

  void move_planned() { move(/*on_caller=*/false); }

  void move(bool on_caller) {
    job_->prepare();
    const std::size_t count = job_->tasks().size();
    if (position_ != nullptr) {
      job_->leave_cufile_to_reaper();
      const std::lock_guard lock(mutex_);
      uses_staging_ = !with_streams_ && std::ranges::any_of(job_->tasks(), is_staged);
    }
    if (base::logs(LogLevel::debug)) {
      base::log(LogLevel::debug, "{}: {} tasks for up to {} workers", job_->request().describe(),
                count, job_->workers());
    }
    const auto visit = [job = job_.get()](Sweep::Cursor& cursor) { move_tasks(*job, cursor); };
    if (!job_->remote_runs().empty()) {
      const auto start = [this, count, visit](std::size_t half, const Done& done) {
        const Then ended = [done] { done(nullptr); };
        if (half == 0) return move_remote(*job_, ended);
        count == 0 ? ended() : post(sweep(count, visit, ended), count, job_->workers());
      };
      fan_out(2, 2, *outcome_, start, then_on_worker(&Transfer::finish));
    } else if (count == 0) {
      finish();
    } else {
      const bool here =
          on_caller ? outcome_->progress().total <= most_bytes_for_caller : count == 1;
      if (unclamped_ && count == 1) return move_unclamped();
      if (here && position_ == nullptr) {
        return Sweep(count, outcome_, visit, [this] { step(&Transfer::finish); }).run_here();
      }
      share_out(sweep(count, visit, then(&Transfer::finish)), count, here);
    }
  }

  void move_unclamped() {
    const auto visit = [this](Sweep::Cursor& cursor) {
      try {
        move_tasks(*job_, cursor);
      } catch (const EndOfFile&) {
        unclamped_ = false;  // The file has shrunk since its size was last asked for.
      }
    };
    Sweep(1, outcome_, visit, [this] {
      step(unclamped_ ? &Transfer::finish : &Transfer::plan_here);
    }).run_here();
  }

  /// Once the state is `moving`, only the sweep may end the transfer, so this must not throw then.
  void share_out(const std::shared_ptr<Sweep>& tasks, std::size_t count, bool here) {
    const unsigned workers = job_->workers();
    if (position_ != nullptr) {
      if (!here) Workers::instance().require_one();
      const std::lock_guard lock(mutex_);
      sweep_ = tasks;
      state_ = State::moving;
    }
    here ? tasks->run_here() : post(tasks, count, workers);
  }

  std::shared_ptr<Sweep> sweep(std::size_t count, std::function<void(Sweep::Cursor&)> visit,
                               Then after) const {
    return std::make_shared<Sweep>(count, outcome_, std::move(visit), std::move(after));
  }

  void post(const std::shared_ptr<Sweep>& work, std::size_t count, unsigned workers) {
    const auto tickets = static_cast<unsigned>(std::min<std::size_t>(count, workers));
    bool with_streams = false;
    if (position_ != nullptr) {
      const std::lock_guard lock(mutex_);
      sweep_ = work;
      tickets_ = tickets;
      with_streams = with_streams_;
    }
    (with_streams ? Workers::for_streams() : Workers::instance())
        .post(work, tickets, count <= most_brief_tasks, pool_size_);
  }

  void finish() {
    job_->finish();
    complete();
  }

  // Tickets may outlive the transfer, so its files are let go here and not by the destructor.
  void complete() noexcept {
    if (job_->names_remote() && job_->request().writes() && !std::exchange(ended_remote_, true)) {
      return end_remote(*job_, then_on_worker(&Transfer::complete));
    }
    gate_ = {};
    outcome_->complete(job_->request(), [this] { job_.reset(); });
  }

  std::unique_ptr<Job> job_;
  cuda::Gate gate_;
  const unsigned pool_size_;
  const bool needs_cuda_;
  std::shared_ptr<Outcome> outcome_;
  Position* position_ = nullptr;  // The outcome's.
  bool unclamped_ = false;
  bool ended_remote_ = false;

  std::mutex mutex_;  // Guards what follows. Held across calls into CUDA until the gate is open.
  std::condition_variable halted_;
  State state_ = State::busy;
  bool past_gate_ = false;
  bool uses_staging_ = false;   // Whose slots may be held by workers that wait for CUDA.
  bool with_streams_ = false;   // Whether the threads that serve streams have taken it over.
  std::weak_ptr<Sweep> sweep_;  // The latest.
  unsigned tickets_ = 0;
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
