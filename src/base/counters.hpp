#pragma once

#include <atomic>
#include <cstdint>

#include "base/routes.hpp"

namespace headrace::base {

using Counter = std::atomic<std::uint64_t>;

/// The live form of `Stats`.
struct Counters {
  Counter transfers, failed, cancelled, in_flight;
  Counter bytes_read, bytes_written;
  ByRoute<Counter> routes;
  Counter kernel_launches;
  Counter staging_bytes, staging_bytes_in_use;
  Counter threads;
  Counter bytes_to_warm, bytes_warmed;
};

Counters& counters();

}  // namespace headrace::base
