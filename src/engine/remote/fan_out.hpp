#pragma once

#include <cstddef>
#include <functional>
#include <memory>

#include "engine/outcome.hpp"
#include "storage/remote/pending.hpp"

namespace headrace::engine {

using storage::Done;
/// Runs on whichever thread ended the work, perhaps the caller's, and must not block or throw.
using Then = std::function<void()>;

/// A ParallelLoop for work that holds no thread. Starts the numbers below `count` in order, with at
/// most `width` unfinished, and fails the outcome with what they throw or report. `then` runs once,
/// when all are done and `start` has returned.
void fan_out(std::size_t count, std::size_t width, Outcome& outcome,
             std::function<void(std::size_t, const Done&)> start, Then then) noexcept;

/// Stops when the outcome has failed or was cancelled. Work that is given it counts as one transfer
/// when connections are shared out.
storage::Stop stop_of(Outcome& outcome);

}  // namespace headrace::engine
