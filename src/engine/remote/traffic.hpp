#pragma once

#include <cstddef>
#include <span>

#include "engine/job.hpp"
#include "engine/remote/fan_out.hpp"
#include "engine/stages/stage.hpp"

/// A job's steps for its remote files. They return at once and hold no worker while they wait for
/// the network. Each fails the job's outcome if need be, and then calls `then`, when nothing of it
/// touches the job or its memory any more.
namespace headrace::engine {

/// Opens those that the job names, all at once.
void open_remote(const Job& job, Then then) noexcept;

/// Moves and counts the job's remote runs.
void move_remote(const Job& job, Then then) noexcept;

/// Moves the remote extents of tasks, which `Job::access` then only counts. Never calls CUDA.
void move_remote(const Job& job, std::span<const TaskInSlot> tasks, Then then) noexcept;

/// Moves and counts `Job::remote_tasks`. It may throw, having started nothing.
void move_through_buffers(const Job& job, Then then);

/// Publishes the objects that the job names and has written, or if it has failed discards them.
void end_remote(const Job& job, Then then) noexcept;

/// The two halves of moving, for runs of that direction. These may throw, having started nothing.
void download(const Job& job, std::span<const Run> runs, bool counts, Then then);
void upload(const Job& job, std::span<const Run> runs, bool counts, Then then);

}  // namespace headrace::engine
