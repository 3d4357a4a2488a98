#pragma once

#include <span>

#include "engine/job.hpp"
#include "engine/stages/stage.hpp"
#include "engine/workers/parallel_loop.hpp"

/// A job's steps for files that complete later. They return at once and hold no worker meanwhile.
/// Each fails the job's outcome if need be, and then calls `then`, when nothing of it touches the
/// job or its memory any more. `then` must not block.
namespace headrace::engine {

/// Opens the URLs that the job names, all at once.
void open_urls(const Job& job, Then then) noexcept;

/// Moves and counts the job's `async_runs` and `async_tasks`.
void move_async(const Job& job, Then then) noexcept;

/// Submits the extents of tasks that complete later, which `Job::access` counts. Never calls CUDA.
void move_async(const Job& job, std::span<const TaskInSlot> tasks, Then then) noexcept;

/// The part of `move_async` for `Job::async_tasks`. It may throw, having started nothing.
void move_through_buffers(const Job& job, Then then);

/// Commits the URLs that the job names and has written, or if it has failed discards them.
void commit_urls(const Job& job, Then then) noexcept;

/// Fails the outcome with whatever it is given.
storage::Done failing(Outcome& outcome);

}  // namespace headrace::engine
