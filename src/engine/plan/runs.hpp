#pragma once

#include <span>
#include <vector>

#include "engine/plan/planner.hpp"
#include "engine/request/request.hpp"

namespace headrace::engine {

/// Sorts a request's pieces into runs, without their routes. `contexts` are the request's.
/// `patterns` becomes the table to which the runs refer, and must outlive them.
std::vector<Run> gather_runs(const Request& request, std::span<const Context> contexts,
                             std::vector<const BoxPattern*>& patterns);

}  // namespace headrace::engine
