#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "engine/transfer/job.hpp"
#include "engine/workers/parallel_loop.hpp"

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

  // After `waiting` the job may be taken at any moment until `resume`, and after `moving` its tasks
  // may, until `end_tasks`.
  void note_waiting();
  void note_past_gate();
  void note_planned(const Job& job);
  void note_moving(const std::shared_ptr<ParallelLoop>& tasks);
  /// When the workers have done with the tasks, and again when a stream has, if one took some.
  /// Returns true the last time.
  bool end_tasks() noexcept;

  /// Gives a loop to the threads that now serve the transfer.
  void post(const std::shared_ptr<ParallelLoop>& loop, unsigned tickets, bool brief);

  /// What the caller of `take` has to put into a stream.
  enum class Taken : std::uint8_t {
    /// It cannot be taken at this moment, or has no need of CUDA and now runs on the threads that
    /// serve streams.
    nothing,
    job,    ///< It has touched no file.
    tasks,  ///< The workers get no further ones, and keep the job.
  };
  Taken take();

 private:
  enum class State : std::uint8_t {
    busy,     ///< In a step, or between two that follow at once.
    waiting,  ///< For its gate, its position or a first worker. It has touched no file.
    moving,   ///< Its tasks are being handed out by `loop_`.
    shared,   ///< Both the workers and a stream have yet to end their tasks.
    taken,
  };

  void move_to_stream_threads();

  const unsigned pool_size_;
  const bool needs_cuda_;
  Position* position_ = nullptr;

  std::mutex mutex_;  // Guards what follows. Held across calls into CUDA until the gate is open.
  State state_ = State::busy;
  bool past_gate_ = false;
  bool uses_staging_ = false;  // Whose slots may be held by workers that wait for CUDA.
  bool on_stream_threads_ = false;
  std::weak_ptr<ParallelLoop> loop_;  // The latest.
  unsigned tickets_ = 1;
};

}  // namespace headrace::engine
