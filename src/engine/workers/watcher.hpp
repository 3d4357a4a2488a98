#pragma once

#include <cstdint>
#include <functional>

namespace headrace::engine {

enum class Poll : std::uint8_t { idle, progress, done };

/// It must not throw, or wait for another thread.
using Look = std::function<Poll()>;

/// Has one thread call `look` again and again until it is done: the longer nothing happens,
/// the less often.
///
/// This is how transfers wait for the GPU without holding a worker. A thread that slept on one
/// event would miss the others, and the driver's callbacks never run once a context has failed.
void watch(Look look);

/// The same on another thread, for looks that never call CUDA and so are never held up by it.
void watch_memory(Look look);

}  // namespace headrace::engine
