#pragma once

#include <functional>

namespace headrace::storage::remote {

/// Runs `work` on one of a few threads, up to one for each core, which end when there is no more.
/// Hashing a part takes too long for a thread that serves connections. `work` must not block or
/// throw. If this throws, it never runs.
void hash_aside(std::function<void()> work);

}  // namespace headrace::storage::remote
