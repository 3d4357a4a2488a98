#pragma once

#include <sys/types.h>

#include <memory>

#include "cuda/gate.hpp"
#include "engine/stream/taken_tasks.hpp"
#include "engine/transfer/job.hpp"

/// Putting work into a stream, once every earlier transfer in its way is in one. What cannot be
/// queued ahead of time is moved before these return.
namespace headrace::engine {

/// Puts an admitted job behind a gate. The stream's context is current. If it throws, the transfer
/// has failed and is complete.
void queue_job(std::unique_ptr<Job> job, const Stream& stream, const cuda::Gate& gate,
               const std::shared_ptr<ssize_t>& bytes_done);

/// Puts tasks into a new stream, behind the copies that their workers have queued. Whatever goes
/// wrong is their transfer's failure.
void queue_tasks(const std::shared_ptr<TakenTasks>& taken, Context context);

/// Ends a transfer with the exception that is being handled.
void abandon_job(std::unique_ptr<Job> job);

}  // namespace headrace::engine
