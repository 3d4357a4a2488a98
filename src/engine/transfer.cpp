#include "engine/transfer.hpp"

#include "base/logging.hpp"
#include "cuda/gate.hpp"
#include "engine/admission.hpp"
#include "engine/movers/mover.hpp"
#include "engine/remote/traffic.hpp"
#include "engine/watcher.hpp"
#include "headrace/interrupt.hpp"

namespace headrace::engine {
namespace {

// Up to these, waking workers would take a blocking caller longer than doing the work itself, and a
// transfer counts as brief.
constexpr std::uint64_t most_bytes_for_caller = 512 * KiB;
constexpr std::size_t most_brief_tasks = 8;

/// Takes a job through its steps: the gate, opening, planning, moving. No step waits for another:
/// whichever thread ends one begins the next.
class Transfer : public std::enable_shared_from_this<Transfer> {
 public:
  Transfer(Request request, const After& after, bool allow_short)
      : job_(std::make_unique<Job>(std::move(request), allow_short, /*in_stream=*/false)),
        outcome_(admit(*job_, [&] { gate_ = cuda::Gate(after, job_->contexts()); })) {}
  explicit Transfer(std::unique_ptr<Job> planned)
      : job_(std::move(planned)), outcome_(job_->outcome().shared_from_this()) {}

  void start_planned() noexcept { step(&Transfer::move_planned); }

  const std::shared_ptr<Outcome>& outcome() const noexcept { return outcome_; }

  void start() noexcept { step(&Transfer::pass_gate); }

  /// For a caller that is going to wait anyway.
  void start_here() noexcept {
    const InterruptScope uninterruptible({});
    step(&Transfer::pass_gate_here);
  }

 private:
  using Step = void (Transfer::*)();

  /// A step either hands the transfer on or throws; never both.
  void step(Step next) noexcept {
    try {
      if (!outcome_->stopping()) return (this->*next)();
    } catch (...) {
      outcome_->fail(std::current_exception());
    }
    complete();
  }

  Then then(Step next) {
    return [self = shared_from_this(), next] { self->step(next); };
  }

  /// The same after remote work, whose threads must not be held up by a step.
  Then then_on_worker(Step next) {
    return [self = shared_from_this(), next] {
      try {
        self->post(1, 1, [](Sweep::Cursor& cursor) { cursor.next(); }, self->then(next));
      } catch (...) {
        self->outcome_->fail(std::current_exception());
        self->complete();
      }
    };
  }

  void pass_gate_here() {
    if (!base::spin_until([this] { return gate_.open(); })) return pass_gate();
    job_->clamp();
    job_->plan();
    move(/*on_caller=*/true);
  }

  void pass_gate() {
    if (gate_.was_open()) return open_files();
    watch([self = shared_from_this()] { return self->look_at_gate(); });
  }

  Sight look_at_gate() noexcept {
    try {
      if (!outcome_->stopping() && !gate_.open()) return Sight::nothing_new;
    } catch (...) {
      outcome_->fail(std::current_exception());
    }
    step(&Transfer::open_files);
    return Sight::end;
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
    post(count, job_->resources().widest(), open, then(next));
  }

  void plan() {
    job_->plan();
    move_planned();
  }

  void move_planned() { move(/*on_caller=*/false); }

  void move(bool on_caller) {
    job_->prepare();
    const std::size_t count = job_->tasks().size();
    if (base::logs(LogLevel::debug)) {
      base::log(LogLevel::debug, "{}: {} tasks for up to {} workers", job_->request().describe(),
                count, job_->workers());
    }
    const auto visit = [job = job_.get()](Sweep::Cursor& cursor) { move_tasks(*job, cursor); };
    if (!job_->remote_runs().empty()) {
      const auto start = [this, count, visit](std::size_t half, const Done& done) {
        const Then ended = [done] { done(nullptr); };
        if (half == 0) return move_remote(*job_, ended);
        count == 0 ? ended() : post(count, job_->workers(), visit, ended);
      };
      fan_out(2, 2, *outcome_, start, then_on_worker(&Transfer::finish));
    } else if (count == 0) {
      finish();
    } else if (on_caller ? outcome_->progress().total <= most_bytes_for_caller : count == 1) {
      Sweep(count, outcome_, visit, [this] { step(&Transfer::finish); }).run_here();
    } else {
      post(count, job_->workers(), visit, then(&Transfer::finish));
    }
  }

  void post(std::size_t count, unsigned workers, std::function<void(Sweep::Cursor&)> visit,
            Then after) {
    const auto sweep = std::make_shared<Sweep>(count, outcome_, std::move(visit), std::move(after));
    Workers::instance().post(sweep, static_cast<unsigned>(std::min<std::size_t>(count, workers)),
                             count <= most_brief_tasks, job_->resources().pool_size());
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
  const std::shared_ptr<Outcome> outcome_;
  bool ended_remote_ = false;
};

}  // namespace

Future submit(Request request, const After& after, bool allow_short) {
  const auto transfer = std::make_shared<Transfer>(std::move(request), after, allow_short);
  transfer->start();
  return transfer->outcome()->future();
}

void move_planned(std::unique_ptr<Job> job) {
  std::make_shared<Transfer>(std::move(job))->start_planned();
}

std::uint64_t run(Request request, const After& after) {
  const auto transfer = std::make_shared<Transfer>(std::move(request), after, /*allow_short=*/true);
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
