#pragma once

#include <cstddef>
#include <exception>
#include <functional>

/// Work that holds no thread while it is in flight. A function that starts some takes these two,
/// and either throws or sees to it that `done` is called once: on any thread, perhaps before it
/// returns. Neither may block or throw.
namespace headrace::storage {

/// Whether the work should end as soon as it can. It is asked every few milliseconds.
using Stop = std::function<bool()>;
/// Is given the failure, or null.
using Done = std::function<void(std::exception_ptr)>;
/// For work that has reported its failures in another way.
using Then = std::function<void()>;
using Start = std::function<void(Stop, Done)>;

/// A Stop that also tells which transfer the work belongs to, so that transfers can share fairly.
struct TransferStop {
  const void* transfer = nullptr;
  std::function<bool()> stop;

  bool operator()() const { return stop(); }
};

/// Starts work and waits for it, or throws. If an InterruptScope ends the wait, the work is told to
/// stop but not waited for, so it must own whatever it touches.
void await(const Start& start);

/// Calls `start`, and hands what it throws to `done`.
void start_or_fail(const std::function<void()>& start, const Done& done) noexcept;

/// Starts the numbers below `count` in order, with at most `width` unfinished. `fail` is given each
/// failure at once. `then` runs when all are done and `start` has returned.
void fan_out(std::size_t count, std::size_t width, Done fail,
             std::function<void(std::size_t, const Done&)> start, Then then) noexcept;

}  // namespace headrace::storage
