#include "storage/local/memory_watch.hpp"

#include <mutex>

#include "base/fork.hpp"
#include "base/wait.hpp"

namespace headrace::storage::local {
namespace {

// Asking reads a dozen of the kernel's files.
constexpr std::chrono::milliseconds memory_reading_lasts{250};

struct MemoryReading {
  std::mutex mutex;
  base::MemoryState state;
  base::Clock::time_point expires;
};
constinit base::PerProcess<MemoryReading> memory_reading;

}  // namespace

base::MemoryState recent_memory() {
  MemoryReading& reading = *memory_reading;
  const std::lock_guard lock(reading.mutex);
  if (const auto now = base::Clock::now(); now >= reading.expires) {
    reading.state = base::memory_state();
    reading.expires = now + memory_reading_lasts;
  }
  return reading.state;
}

void expect_dirty(std::uint64_t bytes) {
  const std::lock_guard lock(memory_reading->mutex);
  memory_reading->state.dirty += bytes;
}

}  // namespace headrace::storage::local
