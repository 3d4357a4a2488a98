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

/// Frees a transfer from its need of the workers, for the sake of a stream that is to wait for it.
/// Gives what the caller must now put into a stream. That has no job if the transfer cannot be
/// taken at this moment, or has no need of CUDA and now runs on the threads that serve streams.
/// Waits for the tasks under way, if they may call CUDA.
Remainder take_from_workers(Transfer& transfer);

}  // namespace headrace::engine
