#pragma once

#include <cstdint>
#include <span>

#include "engine/plan/planner.hpp"

namespace headrace::engine {

/// The settings and the machine, as they were when a transfer was submitted.
struct Resources {
  unsigned cores = 1;
  unsigned threads = 0;          ///< 0 for automatic.
  std::uint64_t task_bytes = 0;  ///< 0 for automatic.
  std::uint64_t staging_bytes = 0;
  Route route = Route::automatic;
  bool warm_cache = false;

  /// Throws InvalidArgument if any setting's variable holds a bad value.
  static Resources now();
  /// The most workers for one transfer.
  unsigned widest() const;
  /// The most workers for all transfers together.
  unsigned pool_size() const;
};

struct Tuning {
  unsigned workers = 1;
  TaskLimits limits;
};

/// How many workers a transfer gets, and how much each takes at a time.
Tuning tune(std::span<const Run> runs, const Resources& resources, bool in_stream);

}  // namespace headrace::engine
