#pragma once

#include <span>
#include <vector>

#include "headrace/after.hpp"

namespace headrace::cuda {

/// Throws InvalidArgument if work on `stream` would go into a graph, or would break a capture.
void refuse_capture(const Stream& stream);

/// A snapshot of the GPU work that an `After` stands for. Later work, and later records of its
/// events, do not change it.
class Gate {
 public:
  Gate() = default;
  /// `contexts` are those of the memory that is to be moved.
  Gate(const After& after, std::span<const Context> contexts);

  /// Whether the work has finished. Never blocks; throws if its context has failed.
  bool open();

  /// Whether it had at the last look.
  bool was_open() const noexcept { return pending_.empty(); }

  /// Makes the later work on `stream` wait for it.
  void hold_back(const Stream& stream) const;

 private:
  void add(const Stream& stream);

  std::vector<Event> pending_;
};

/// Waits on this thread until a gate would open. An InterruptScope may end it.
void wait_for(const After& after, std::span<const Context> contexts);

}  // namespace headrace::cuda
