#include "engine/ordered/queueing.hpp"

#include <future>

#include "base/failure.hpp"
#include "cuda/lane.hpp"
#include "cuda/scatter.hpp"
#include "engine/movers/mover.hpp"
#include "engine/ordered/conductor.hpp"
#include "engine/remote/traffic.hpp"
#include "engine/sweep.hpp"
#include "engine/transfer.hpp"

namespace headrace::engine {
namespace {

/// The reads' lengths go into the stream, so their files have to be open before the call returns.
void open_files(Job& job, bool create) {
  const std::vector<std::uint32_t> targets = job.unopened();
  if (targets.empty()) return;
  const auto opened = std::make_shared<std::promise<void>>();
  const auto open = [&job, &targets, create](Sweep::Cursor& cursor) {
    while (const auto number = cursor.next()) job.open(targets[*number], create);
  };
  const auto sweep = std::make_shared<Sweep>(targets.size(), job.outcome().shared_from_this(), open,
                                             [opened] { opened->set_value(); });
  const auto helpers = std::min<std::size_t>(targets.size(), job.resources().widest()) - 1;
  Workers::instance().post(sweep, static_cast<unsigned>(helpers), /*brief=*/true,
                           job.resources().pool_size());
  sweep->run_here();
  opened->get_future().wait();
  if (const auto failure = job.outcome().failure()) std::rethrow_exception(failure);
}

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

void open_urls(const Job& job) {
  if (!job.names_remote()) return;
  const auto opened = std::make_shared<std::atomic<bool>>(false);
  open_remote(job, [opened] { *opened = true; });
  see_through(job.outcome(), [&] { base::poll_until([&] { return opened->load(); }); });
  if (const auto failure = job.outcome().failure()) std::rethrow_exception(failure);
}

/// Null if the tasks cannot be queued ahead of time. Otherwise `make` has been called, with their
/// stages and staging memory.
template <class Make>
std::shared_ptr<Conductor> conductor_for(const Job& job, std::span<const Task> tasks,
                                         const Stream& stream, Make make) {
  // Now, as later there would be no way to report that they cannot be had.
  Workers::for_streams().require_one();
  watch_memory([] { return Sight::end; });
  if (!job.contexts().empty()) cuda::has_scatter_kernel(stream.context());

  auto stages = unstaged_stages(job, tasks);
  if (!stages) return nullptr;
  Layout layout = lay_out(tasks, job.resources().staging_bytes);
  auto lease = memory::lease_for(stream, layout.buffers, layout.buffer_bytes);
  if (!lease) return nullptr;
  // Later transfers may already depend on the lease, so there is no way back from here.
  return [&]() noexcept {
    add_loads(*stages, job, std::move(layout), lease->buffers, stream.context());
    return make(std::move(*stages), std::move(*lease));
  }();
}

/// Moves tasks on this thread, for want of a stream that could take them.
void move_here(TakenTasks& taken) {
  const auto visit = [&taken](Sweep::Cursor& cursor) {
    TaskPermits unlimited;
    move_tasks(taken.job, taken.tasks, unlimited, cursor);
  };
  if (taken.tasks.empty()) return;
  Sweep(taken.tasks.size(), taken.job.outcome().shared_from_this(), visit, [] {}).run_here();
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
  std::shared_ptr<Conductor> conductor;
  try {
    if (const auto failure = outcome->failure()) std::rethrow_exception(failure);
    if (!job->planned()) {
      open_urls(*job);
      open_files(*job, /*create=*/false);
      job->clamp();
      open_files(*job, /*create=*/true);
      job->plan();
    }
    job->leave_cufile_to_reaper();
    gate.hold_back(stream);
    if (!job->tasks().empty()) {
      const char* const obstacle = job->obstacle_to_stream(job->tasks());
      const auto make = [&](Stages stages, memory::StreamLease lease) {
        return std::make_shared<Conductor>(std::move(job), std::move(stages), std::move(lease),
                                           bytes_done);
      };
      if (obstacle == nullptr) conductor = conductor_for(*job, job->tasks(), stream, make);
      if (!conductor) {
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

  if (conductor) return conductor->start(stream);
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
  std::shared_ptr<Conductor> conductor;
  const auto make = [&](Stages stages, memory::StreamLease lease) {
    return std::make_shared<Conductor>(taken, std::move(stages), std::move(lease));
  };
  if (outcome->stopping()) taken->tasks.clear();
  try {
    const cuda::Current current(context);
    const Stream own = Stream::create(context);
    cuda::Gate(cuda::after_lanes(job.contexts()), {}).hold_back(own);
    if (job.obstacle_to_stream(taken->tasks) == nullptr) {
      conductor = conductor_for(job, taken->tasks, own, make);
    }
    if (conductor) return conductor->start(own);
    own.synchronize();
    await_files();
    move_here(*taken);
  } catch (...) {
    outcome->fail_with(std::current_exception());
    if (conductor) return;
    await_files();
  }
  taken->then();
}

}  // namespace headrace::engine
