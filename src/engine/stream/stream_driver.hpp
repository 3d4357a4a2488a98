#pragma once

#include <sys/types.h>

#include <memory>
#include <mutex>
#include <vector>

#include "engine/stream/stream_stages.hpp"
#include "engine/stream/taken_tasks.hpp"
#include "engine/workers/loop_queue.hpp"
#include "engine/workers/watcher.hpp"

namespace headrace::engine {

/// Takes a transfer through its stages inside a stream.
///
/// Parking a stream while a worker issues the copies deadlocks as soon as the application frees
/// memory or loads a kernel: that call locks the driver and waits for the stream. So all of the
/// GPU's part is queued at submission, and the host's part never calls CUDA. The two meet at two
/// counters in pinned memory, each of which only rises. With n stages, the stream does this:
///
///     for each stage i:  reached = i + 1;  wait for released > i;  the stage's copies
///     at the end:        reached = n + 1;  wait for released > n;  reached = n + 2
///
/// No thread ever waits for one stream, or for a server: a watcher looks at the counters, and hands
/// each phase's steps to the workers that serve streams.
class StreamDriver final : public std::enable_shared_from_this<StreamDriver> {
 public:
  /// Starts the threads that every driver needs, or throws. Later there is no way to report that.
  static void require_threads();

  /// `bytes_done`, if any, is set before the stream goes on.
  StreamDriver(std::unique_ptr<Job> job, StreamStages stages, std::shared_ptr<ssize_t> bytes_done);
  /// For some tasks of a job that the workers have begun, and will end.
  StreamDriver(std::shared_ptr<TakenTasks> taken, StreamStages stages);

  /// Starts serving, and queues the stream's part. The stream's context is current. If it throws,
  /// the transfer has failed, and has left the stream.
  void start(const Stream& stream);

 private:
  /// Of the transfer, in the order in which it passes them.
  enum class State : std::uint8_t {
    waiting,  ///< For the stream to arrive, and for earlier transfers to end.
    opening,
    moving,
    closing,
    closed,
    leaving,  ///< The stream has been let go, and has yet to say that it has gone.
    complete,
  };
  /// Likewise of each stage.
  enum class StageState : std::uint8_t {
    waiting,    ///< For its buffer.
    preparing,  ///< The steps before the GPU's part are running.
    prepared,
    blanking,  ///< Only once the transfer has failed.
    blanked,
    released,   ///< The stream may enter it.
    finishing,  ///< The stream has left it, and the steps after are running.
    done,
  };

  StreamDriver(const Job& job, StreamStages stages);

  std::shared_ptr<LoopQueue> make_loop_queue();
  void queue(CUstream stream) const;
  void watch_context(const Stream& stream);

  /// Makes every move that is possible, and gives up the lock.
  Poll advance(std::unique_lock<std::mutex> lock) noexcept;
  // Each of these makes one move if it can, under the lock, and returns whether it did.
  bool step(std::uint32_t reached);
  bool open(std::uint32_t reached);
  bool prepare_next();
  bool release_next();
  bool finish_next(std::uint32_t reached);
  bool close();

  void release(std::size_t value) const;
  /// Begins the steps of the state that a stage is in, after which it is in `next`.
  void begin_steps(std::size_t index, StageState next);
  void post(const std::shared_ptr<ParallelLoop>& loop, std::size_t steps) const;
  /// For the end of a loop that begins now: makes `change` under the lock, and goes on from there.
  Then ending(std::function<void()> change);
  void complete() noexcept;

  const Job& job_;  // That of one of these two, until completion.
  std::unique_ptr<Job> own_job_;
  std::shared_ptr<TakenTasks> taken_;
  const std::shared_ptr<Outcome> outcome_;
  StreamStages all_;
  const std::size_t count_;
  std::shared_ptr<ssize_t> bytes_done_;
  const std::shared_ptr<LoopQueue> loops_;
  /// Set once the stream can no longer touch the transfer's memory, although its counter says less.
  std::atomic<bool> stream_gone_ = false;

  std::mutex mutex_;  // Guards what follows, and is never held during a step or a call into CUDA.
  State state_ = State::waiting;
  std::vector<StageState> states_;
  std::size_t next_to_prepare_ = 0;
  std::size_t next_to_release_ = 0;
  std::size_t next_to_finish_ = 0;
  std::size_t loops_running_ = 0;
  bool submitting_ = true;  // The stages are in use by `start`.
};

}  // namespace headrace::engine
