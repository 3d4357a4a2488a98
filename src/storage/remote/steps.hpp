#pragma once

#include <cstdint>
#include <functional>

namespace headrace::storage::remote {

/// When a piece of work wants its next step.
enum class NextStep : std::uint8_t { never, at_once, shortly };

/// For work that has no request to drive it. Takes the first step here, and any others on a thread
/// that ends when it has no more. `step` must not block or throw. If this throws, no step follows.
void run_in_steps(std::function<NextStep()> step);

}  // namespace headrace::storage::remote
