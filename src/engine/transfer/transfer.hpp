#pragma once

#include <cstdint>
#include <memory>

#include "cuda/gate.hpp"
#include "engine/stream/taken_tasks.hpp"
#include "engine/transfer/job.hpp"
#include "headrace/after.hpp"
#include "headrace/future.hpp"

namespace headrace::engine {

/// Starts a transfer on the workers.
Future submit(Request request, const After& after, bool allow_short);

/// Takes over a job that is admitted and planned, and waits for nothing but its position.
void move_planned(std::unique_ptr<Job> job);

/// Waits for a transfer whose reads may be short. This thread does the work if there is little.
std::uint64_t run(Request request, const After& after);

/// What an ordinary transfer had yet to do when it was taken from the workers: all of its job, or
/// some of its tasks. Both are null if there is nothing to put into a stream: see `Handover::take`.
struct Remainder {
  std::unique_ptr<Job> job;
  cuda::Gate gate;  ///< Of the job.
  std::shared_ptr<TakenTasks> tasks;
};

Remainder take_from_workers(Transfer& transfer);

}  // namespace headrace::engine
