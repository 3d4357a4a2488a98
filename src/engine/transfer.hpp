#pragma once

#include <cstdint>
#include <memory>

#include "cuda/gate.hpp"
#include "engine/job.hpp"
#include "headrace/after.hpp"
#include "headrace/future.hpp"

namespace headrace::engine {

/// Starts a transfer on the workers.
Future submit(Request request, const After& after, bool allow_short);

/// Takes over a job that is admitted and planned, and waits for nothing but its position.
void move_planned(std::unique_ptr<Job> job);

/// Waits for a transfer whose reads may be short. This thread does the work if there is little.
std::uint64_t run(Request request, const After& after);

/// What an ordinary transfer had yet to do when it was taken from the workers.
struct Remainder {
  std::unique_ptr<Job> job;
  cuda::Gate gate;
};

/// It has no job unless the caller must now put that into a stream: see `Handover::take`.
Remainder take_from_workers(Transfer& transfer);

}  // namespace headrace::engine
