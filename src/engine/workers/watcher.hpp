#pragma once

#include <cstdint>
#include <functional>

namespace headrace::engine {

enum class Sight : std::uint8_t { nothing_new, progress, end };

/// It must not block or throw.
using Look = std::function<Sight()>;

/// Has one thread call `look` again and again until it sees the end: the longer nothing happens,
/// the less often.
///
/// This is how transfers wait for the GPU without holding a worker. A thread that slept on one
/// event would miss the others, and the driver's callbacks never run once a context has failed.
void watch(Look look);

/// The same on another thread, for looks that never call CUDA and so are never held up by it.
void watch_memory(Look look);

}  // namespace headrace::engine
