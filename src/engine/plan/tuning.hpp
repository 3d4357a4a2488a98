#pragma once

#include <cstdint>
#include <span>

#include "engine/plan/planner.hpp"

namespace headrace::engine {

struct Tuning {
  unsigned workers = 1;
  TaskLimits limits;
};

/// How many workers a transfer gets, and how much each takes at a time.
Tuning tune(std::span<const Run> runs, const Resources& resources, bool in_stream);

}  // namespace headrace::engine
