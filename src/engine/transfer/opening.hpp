#pragma once

#include <functional>
#include <memory>

#include "engine/transfer/job.hpp"
#include "engine/workers/parallel_loop.hpp"

namespace headrace::engine {

/// Has that many workers take part in a loop. It must not throw.
using PostLoop = std::function<void(const std::shared_ptr<ParallelLoop>&, unsigned workers)>;

/// Opens all that a job names, side by side, and fits its reads to the files. Missing files are
/// created only once nothing else stands in the way. Whatever goes wrong fails the job's outcome.
///
/// This thread takes part, so it must be one that may block, as is the one on which `then` runs.
void open_files(Job& job, const PostLoop& post, const Then& then) noexcept;

}  // namespace headrace::engine
