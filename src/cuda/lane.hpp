#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "cuda/context_state.hpp"
#include "headrace/after.hpp"

namespace headrace::cuda {

/// What a lane is going to carry, which decides its stream.
enum class Traffic : std::uint8_t {
  /// They share one stream, in which they follow each other without a gap. From two streams, copies
  /// of 2 MiB reach an H200 about 7% more slowly.
  long_uploads,
  /// It takes the stream with the fewest users.
  other,
};

/// One thread's use of a copy stream, whose context is current meanwhile. When it ends, it waits
/// for whatever is still queued, so that a failure never leaves a copy touching memory.
class LaneLease {
 public:
  explicit LaneLease(Context context, Traffic traffic = Traffic::other);
  LaneLease(const LaneLease&) = delete;
  LaneLease& operator=(const LaneLease&) = delete;
  ~LaneLease();

  /// For queuing work.
  CUstream stream() noexcept {
    busy_ = true;
    return shared_.stream->handle();
  }
  /// Sets one of two marks behind the work queued so far.
  void mark(std::size_t index);
  /// Sleeps until the work before a mark is done.
  void wait_for(std::size_t index) const;
  /// Waits for all the work that this lease has queued.
  void drain();

 private:
  bool passed(std::size_t mark) const;

  Current current_;
  detail::ContextState& state_;
  std::vector<Event> marks_;
  CopyStream& shared_;
  bool busy_ = false;
};

/// All the copy streams that these contexts have so far.
After after_lanes(std::span<const Context> contexts);

}  // namespace headrace::cuda
