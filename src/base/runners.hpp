#pragma once

#include <cstdint>
#include <functional>

namespace headrace::base {

/// Threads for code that is not ours, which may block for as long as it likes. Each starts at first
/// use and runs its calls in order, holding no lock.
enum class Runner : std::uint8_t {
  callbacks,
  reaper,  ///< Drops owners: freeing CUDA memory waits for every stream of its context.
  log,
};

/// `call` is run and destroyed on the runner's thread; after `shutdown()`, never.
void post(Runner runner, std::function<void()> call);

/// Waits for the calls posted so far. On the runner's own thread it returns at once.
void flush(Runner runner);

bool stopped(Runner runner);

/// Has `shutdown()` call `drain` before it stops the runners, and `exit` call `shutdown()`.
void drain_at_shutdown(void (*drain)());

/// Has `exit` call `shutdown()` before the exit handlers of every library started so far.
void shut_down_at_exit();

}  // namespace headrace::base
