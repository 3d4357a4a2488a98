#include "engine/ordered/submit.hpp"

#include <future>

#include "base/failure.hpp"
#include "cuda/context_state.hpp"
#include "cuda/gate.hpp"
#include "cuda/scatter.hpp"
#include "engine/admission.hpp"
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

/// Ends a transfer with the exception that is being handled.
void abandon_job(std::unique_ptr<Job> job) {
  const std::shared_ptr<Outcome> outcome = job->outcome().shared_from_this();
  outcome->fail_with(std::current_exception());
  outcome->complete(job->request(), [&] { job.reset(); });
}

void open_urls(const Job& job) {
  if (!job.names_remote()) return;
  const auto opened = std::make_shared<std::atomic<bool>>(false);
  open_remote(job, [opened] { *opened = true; });
  see_through(job.outcome(), [&] { base::poll_until([&] { return opened->load(); }); });
  if (const auto failure = job.outcome().failure()) std::rethrow_exception(failure);
}

/// Null if the transfer cannot be queued ahead of time. Otherwise it has taken the job.
std::shared_ptr<Conductor> conductor_for(std::unique_ptr<Job>& job, const Stream& stream,
                                         std::shared_ptr<ssize_t> bytes_done) {
  // Now, as later there would be no way to report that they cannot be had.
  Workers::for_streams().require_one();
  watch_memory([] { return Sight::end; });
  if (!job->contexts().empty()) cuda::has_scatter_kernel(stream.context());

  auto stages = unstaged_stages(*job);
  if (!stages) return nullptr;
  Layout layout = lay_out(job->tasks(), job->resources().staging_bytes);
  auto lease = memory::lease_for(stream, layout.buffers, layout.buffer_bytes);
  if (!lease) return nullptr;
  // Later transfers may already depend on the lease, so there is no way back from here.
  return [&]() noexcept {
    add_loads(*stages, *job, std::move(layout), lease->buffers, stream.context());
    return std::make_shared<Conductor>(std::move(job), std::move(*stages), std::move(*lease),
                                       std::move(bytes_done));
  }();
}

/// Puts an admitted job into a stream, behind a gate. Every earlier transfer in its way is in a
/// stream already. If it throws, the transfer has failed and is complete.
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
      const char* const obstacle = job->obstacle_to_stream();
      if (obstacle == nullptr) conductor = conductor_for(job, stream, bytes_done);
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

/// Takes an ordinary transfer from the workers, if it can be taken now, and gives it a stream of
/// its own. Whatever goes wrong is that transfer's failure.
void move_to_stream(Transfer& transfer, Context otherwise) {
  const InterruptScope uninterruptible({});
  Workers::for_streams().require_one();
  auto [job, gate] = take_from_workers(transfer);
  if (!job) return;
  const Context context = job->contexts().empty() ? otherwise : job->contexts().front();
  try {
    const cuda::Current current(context);
    const Stream own = Stream::create(context);
    queue_job(std::move(job), own, gate, nullptr);
  } catch (...) {
    if (job) abandon_job(std::move(job));
  }
}

/// A stream must never wait for an ordinary transfer, whose workers call CUDA: see Conductor. So
/// those in the way of `last` go into streams first, each after those in its own way. That also
/// keeps the order of the files and that of the shared staging memory the same.
void clear_way(Position& last, Context context) {
  std::vector<std::shared_ptr<Position>> path = {last.shared_from_this()};
  for (;;) {
    Position& position = *path.back();
    if (auto earlier = position.earlier_outside_streams()) {
      path.push_back(std::move(earlier));
      continue;
    }
    if (path.size() == 1) return;
    // It may be in the middle of a step, or on its way into a stream on another thread.
    base::poll_until([&] {
      const auto transfer = position.in_stream_or_gone() ? nullptr : position.transfer();
      if (transfer) move_to_stream(*transfer, context);
      return position.in_stream_or_gone();
    });
    path.pop_back();
  }
}

}  // namespace

Stream stream_for(const Request& request, const Stream& stream) {
  const std::vector<Context> contexts = request.contexts();
  const Stream placed = stream.in(contexts.empty() ? stream.context() : contexts.front());
  for (const Context context : contexts) {
    if (context == placed.context()) continue;
    base::fail(
        "cannot {}: the stream is of another context (on cuda:{}) than the memory (on cuda:{})",
        request.describe(), placed.context().device().number(), context.device().number());
  }
  return placed;
}

std::shared_ptr<Outcome> submit_to_stream(Request request, const Stream& given, const After& after,
                                          bool allow_short,
                                          const std::shared_ptr<ssize_t>& bytes_done) {
  const Stream stream = stream_for(request, given);
  auto job = std::make_unique<Job>(std::move(request), allow_short, /*in_stream=*/true);
  std::optional<cuda::Current> current;
  cuda::Gate gate;
  const std::shared_ptr<Outcome> outcome = admit(*job, [&] {
    current.emplace(stream.context());
    cuda::refuse_capture(stream);
    if (!after.is_default()) gate = cuda::Gate(after, job->contexts());
  });
  try {
    Position* const position = outcome->position();
    if (position != nullptr && !position->due() && !outcome->stopping()) {
      clear_way(*position, stream.context());
    }
    queue_job(std::move(job), stream, gate, bytes_done);
  } catch (...) {
    outcome->mark_seen();
    if (job) abandon_job(std::move(job));
    throw;
  }
  return outcome;
}

}  // namespace headrace::engine
