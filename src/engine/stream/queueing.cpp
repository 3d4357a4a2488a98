#include "engine/stream/queueing.hpp"

#include <mutex>

#include "base/failure.hpp"
#include "cuda/lane.hpp"
#include "engine/stream/stream_driver.hpp"
#include "engine/transfer/opening.hpp"
#include "engine/transfer/transfer.hpp"
#include "engine/workers/parallel_loop.hpp"
#include "engine/workers/worker_driver.hpp"

namespace headrace::engine {
namespace {

/// If `wait` is interrupted, stops the transfer, and still waits for it to let go.
void see_through(Outcome& outcome, const std::function<void()>& wait) {
  try {
    wait();
  } catch (...) {
    outcome.fail_with(std::current_exception());
    const InterruptScope uninterruptible({});
    wait();
    throw;
  }
}

/// The reads' lengths go into the stream, so their files have to be open before the call returns.
void open_and_wait(Job& job) {
  struct Shared {
    std::mutex mutex;
    std::shared_ptr<ParallelLoop> latest;  // In which this thread can take part.
    std::atomic<bool> opened = false;
  };
  const auto shared = std::make_shared<Shared>();
  const unsigned pool_size = job.resources().pool_size();
  if (job.names_urls() || job.unopened().size() > 1) Workers::instance().require_one();
  const auto post = [shared, pool_size](const std::shared_ptr<ParallelLoop>& loop,
                                        unsigned workers) {
    Workers::instance().post(loop, workers, /*brief=*/true, pool_size);
    const std::lock_guard lock(shared->mutex);
    if (!shared->opened) shared->latest = loop;
  };
  const auto ended = [shared] {
    const std::lock_guard lock(shared->mutex);
    shared->latest = nullptr;
    shared->opened = true;
  };
  const auto help = [&] {
    std::unique_lock lock(shared->mutex);
    const auto loop = std::exchange(shared->latest, nullptr);
    lock.unlock();
    if (loop) loop->run_here();
    return shared->opened.load();
  };
  open_files(job, post, ended);
  see_through(job.outcome(), [&] { base::poll_until(help); });
  if (const auto failure = job.outcome().failure()) std::rethrow_exception(failure);
}

/// Null if the tasks cannot be queued ahead of time. Otherwise `make` has been given their stages.
template <class Make>
std::shared_ptr<StreamDriver> driver_for(const Job& job, std::span<const Task> tasks,
                                         const Stream& stream, Make make) {
  StreamDriver::require_threads();
  auto stages = stages_for_stream(job, tasks, stream);
  if (!stages) return nullptr;
  return [&]() noexcept { return make(std::move(*stages)); }();
}

/// Moves tasks on this thread, for want of a stream that could take them.
void move_here(TakenTasks& taken) {
  const auto visit = [&taken](ParallelLoop::Cursor& cursor) {
    TaskPermits unlimited;
    move_tasks(taken.job, taken.tasks, unlimited, cursor);
  };
  if (taken.tasks.empty()) return;
  ParallelLoop(taken.tasks.size(), taken.job.outcome().shared_from_this(), visit, [] {}).run_here();
}

}  // namespace

void abandon_job(std::unique_ptr<Job> job) {
  const std::shared_ptr<Outcome> outcome = job->outcome().shared_from_this();
  outcome->fail_with(std::current_exception());
  outcome->complete(job->request(), [&] { job.reset(); });
}

void queue_job(std::unique_ptr<Job> job, const Stream& stream, const cuda::Gate& gate,
               const std::shared_ptr<ssize_t>& bytes_done) {
  const std::shared_ptr<Outcome> outcome = job->outcome().shared_from_this();
  std::shared_ptr<StreamDriver> driver;
  try {
    if (const auto failure = outcome->failure()) std::rethrow_exception(failure);
    open_and_wait(*job);
    job->plan();
    job->leave_cufile_to_reaper();
    gate.hold_back(stream);
    if (!job->tasks().empty()) {
      const char* const obstacle = obstacle_to_stream(*job, job->tasks());
      const auto make = [&](StreamStages stages) {
        return std::make_shared<StreamDriver>(std::move(job), std::move(stages), bytes_done);
      };
      if (obstacle == nullptr) driver = driver_for(*job, job->tasks(), stream, make);
      if (!driver) {
        outcome->explain(base::format(
            "the call waited for its stream, as {}",
            obstacle != nullptr ? obstacle : "its memory could not be pinned ahead of time"));
        job->leave_stream();
        stream.synchronize();
      }
    }
  } catch (...) {
    abandon_job(std::move(job));
    throw;
  }

  if (driver) return driver->start(stream);
  {
    const InterruptScope uninterruptible({});
    move_planned(std::move(job));
  }
  // Nothing holds the stream's later work back but this thread.
  see_through(*outcome, [&] { outcome->wait(); });
  if (bytes_done) *bytes_done = outcome->bytes_or_errno(outcome->report().bytes);
}

void queue_tasks(const std::shared_ptr<TakenTasks>& taken, Context context) {
  const Job& job = taken->job;
  const std::shared_ptr<Outcome> outcome = job.outcome().shared_from_this();
  const auto await_files = [&] {
    base::poll_until([&] { return taken->permits.files_are_free(); });
  };
  std::shared_ptr<StreamDriver> driver;
  const auto make = [&](StreamStages stages) {
    return std::make_shared<StreamDriver>(taken, std::move(stages));
  };
  if (outcome->stopping()) taken->tasks.clear();
  try {
    const cuda::Current current(context);
    const Stream own = Stream::create(context);
    cuda::Gate(cuda::after_lanes(job.contexts()), {}).hold_back(own);
    if (obstacle_to_stream(job, taken->tasks) == nullptr) {
      driver = driver_for(job, taken->tasks, own, make);
    }
    if (driver) return driver->start(own);
    own.synchronize();
    await_files();
    move_here(*taken);
  } catch (...) {
    outcome->fail_with(std::current_exception());
    if (driver) return;
    await_files();
  }
  taken->then();
}

}  // namespace headrace::engine
