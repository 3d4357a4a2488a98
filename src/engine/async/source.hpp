#pragma once

#include <memory>

#include "engine/job.hpp"

namespace headrace::engine {

/// Lends a job's host memory where it lies, and its GPU memory from slots. If it `counts`, it adds
/// what was sent to the outcome.
std::unique_ptr<storage::Source> new_source(const Job& job, bool counts);

}  // namespace headrace::engine
