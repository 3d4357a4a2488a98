#pragma once

#include <sys/types.h>

#include <deque>
#include <memory>
#include <mutex>

#include "engine/ordered/stage.hpp"
#include "engine/taken_tasks.hpp"
#include "engine/watcher.hpp"
#include "engine/workers.hpp"
#include "memory/stream_staging.hpp"

namespace headrace::engine {

/// Runs a transfer inside a stream.
///
/// Parking a stream while a worker issues the copies deadlocks as soon as the application frees
/// memory or loads a kernel: that call locks the driver and waits for the stream. So all of the
/// GPU's part is queued at submission, and the host's part never calls CUDA. The two meet at two
/// counters in pinned memory, each of which only rises. With n stages, the stream does this:
///
///     for each stage i:  reached = i + 1;  wait for released > i;  the stage's copies
///     at the end:        reached = n + 1;  wait for released > n;  reached = n + 2
///
/// No thread ever waits for one stream: a watcher looks at the counters and hands out chores. Nor
/// for a server: a chore with remote work leaves the queue for that, and then comes back.
class Conductor final : public Work, public std::enable_shared_from_this<Conductor> {
 public:
  /// `bytes_done`, if any, is set before the stream goes on.
  Conductor(std::unique_ptr<Job> job, Stages stages, memory::StreamLease lease,
            std::shared_ptr<ssize_t> bytes_done);
  /// For some tasks of a job that the workers have begun, and will end.
  Conductor(std::shared_ptr<TakenTasks> taken, Stages stages, memory::StreamLease lease);

  /// Starts serving, and queues the stream's part. The stream's context is current. If it throws,
  /// the transfer has failed, and has left the stream.
  void start(const Stream& stream);

  bool take_turn(const Turn& turn) noexcept override;

 private:
  enum class Phase : std::uint8_t { opening, before, after, closing };
  struct Chore {
    Phase phase = Phase::opening;
    std::size_t stage = 0;
    std::size_t number = 0;
    bool past_network = false;
  };

  Conductor(const Job& job, Stages stages, memory::StreamLease lease);

  bool opens_and_closes() const { return own_job_ && job_.needs_finishing(); }
  void queue(CUstream stream) const;
  void watch_context(const Stream& stream);

  Sight look() noexcept;
  bool advance() noexcept;
  bool step(std::uint32_t reached);
  void hand_out(Phase phase, std::size_t stage, std::size_t count);
  void release(std::size_t value);
  void post_tickets();
  bool send_to_network(Chore chore) noexcept;
  void run(const Chore& chore) noexcept;
  void note_done(const Chore& chore);
  void complete() noexcept;

  const Job& job_;  // That of one of these two, until completion.
  std::unique_ptr<Job> own_job_;
  std::shared_ptr<TakenTasks> taken_;
  const std::shared_ptr<Outcome> outcome_;
  Stages stages_;
  const std::size_t count_;
  memory::StreamLease lease_;
  std::shared_ptr<ssize_t> bytes_done_;
  const unsigned workers_;
  const unsigned pool_size_;
  /// Set once the stream can no longer touch the transfer's memory, although its counter says less.
  std::atomic<bool> stream_gone_ = false;

  std::mutex mutex_;  // Guards what follows, and is never held during a chore or a call into CUDA.
  std::deque<Chore> chores_;
  unsigned tickets_ = 0;
  std::vector<std::size_t> chores_left_;  // Of each stage's present phase.
  std::size_t own_chores_left_ = 0;       // Opening or closing.
  std::size_t after_chores_left_ = 0;     // Of all stages.
  bool opened_ = false;
  std::size_t begun_ = 0;     // Stages whose first chores are handed out,
  std::size_t released_ = 0;  // that the stream may enter,
  std::size_t passed_ = 0;    // and that it has left.
  std::size_t blanked_ = 0;
  bool closed_ = false;
  bool submitting_ = true;  // The stages are in use by `start`.
  bool completed_ = false;
};

}  // namespace headrace::engine
