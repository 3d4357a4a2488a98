#pragma once

#include <cstdint>

#include "headrace/route.hpp"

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

}  // namespace headrace::engine
