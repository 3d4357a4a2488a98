#pragma once

#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>

#include "engine/job.hpp"
#include "engine/sweep.hpp"

namespace headrace::engine {

/// Lets another thread take an ordinary transfer from the workers, for the sake of a stream that is
/// to wait for it. The transfer reports how far it has come, and asks before each step whether its
/// job is still its own. One without a position is never taken, and for it all this does nothing.
class Handover {
 public:
  explicit Handover(const Job& job);

  /// Before any other call but `take`. It may be null.
  void set_position(Position* position) noexcept { position_ = position; }

  /// Begins a step, unless the job has been taken.
  bool resume() noexcept;
  /// Runs `look`, which may call CUDA, unless the job has been taken. Returns whether it did.
  template <class Look>
  bool unless_taken(Look look) {
    const std::lock_guard lock(mutex_);
    if (state_ == State::taken) return false;
    look();
    return true;
  }

  // After `waiting` and `moving`, the job may be taken at any moment until `resume`.
  void note_waiting();
  void note_past_gate();
  void note_planned(const Job& job);
  void note_moving(const std::shared_ptr<Sweep>& tasks);

  /// Gives a sweep to the threads that now serve the transfer.
  void post(const std::shared_ptr<Sweep>& sweep, unsigned tickets, bool brief);

  /// If the caller is to put the job into a stream, gives the number of tasks that are done. Gives
  /// nothing if it cannot be taken at this moment, or has no need of CUDA and now runs on the
  /// threads that serve streams. Waits for the tasks under way, if they may call CUDA.
  std::optional<std::size_t> take();

 private:
  enum class State : std::uint8_t {
    busy,     ///< In a step, or between two that follow at once.
    waiting,  ///< For its gate, its position or a first worker. It has touched no file.
    moving,   ///< Its tasks are being handed out by `sweep_`.
    halting,  ///< Someone waits for the tasks under way, to take the rest.
    taken,
  };

  void move_to_stream_threads();

  const unsigned pool_size_;
  const bool needs_cuda_;
  const bool fits_one_stream_;
  Position* position_ = nullptr;

  std::mutex mutex_;  // Guards what follows. Held across calls into CUDA until the gate is open.
  std::condition_variable halted_;
  State state_ = State::busy;
  bool past_gate_ = false;
  bool uses_staging_ = false;  // Whose slots may be held by workers that wait for CUDA.
  bool on_stream_threads_ = false;
  std::weak_ptr<Sweep> sweep_;  // The latest.
  unsigned tickets_ = 1;
};

}  // namespace headrace::engine
