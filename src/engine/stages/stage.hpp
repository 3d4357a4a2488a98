#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "engine/transfer/job.hpp"
#include "memory/staging_block.hpp"

namespace headrace::engine {

class CufileBatch;

/// A task, and where its slot begins. Null if it needs none.
struct TaskInSlot {
  const Task* task = nullptr;
  std::byte* slot = nullptr;
};

/// How some tasks of one kind move: steps on the host, then what is queued for the GPU, then more
/// steps. A read reaches its file before the GPU's part, and a write after it.
///
/// A stage only says what happens. One of two drivers decides when and on which thread:
/// `move_tasks` for the workers, and `StreamDriver` in a stream. There, the GPU's part is queued
/// before any step runs, and the steps of one phase run side by side. So nothing but `queue` may
/// call CUDA, and that includes the destructor. Tasks that would are an `obstacle_to_stream`.
class Stage {
 public:
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  virtual ~Stage() = default;

  const std::vector<TaskInSlot>& tasks() const noexcept { return tasks_; }
  Direction direction() const noexcept { return tasks_.front().task->direction; }

  virtual std::size_t steps_before() const { return 0; }
  virtual void before(std::size_t /*step*/) {}
  /// In place of `before`, or after it, once the transfer has failed. In a stream the queued work
  /// runs whatever happens, and must then find zeros and not another transfer's bytes.
  virtual void blank(std::size_t /*step*/) noexcept {}
  /// The stream's context is current.
  virtual void queue(CUstream /*stream*/) {}
  /// When the queued work is done, unless the transfer has failed.
  virtual void passed() noexcept {}
  virtual std::size_t steps_after() const { return 0; }
  virtual void after(std::size_t /*step*/) {}

  /// Runs every step of a phase on this thread. `run_after` includes `passed`.
  void run_before() {
    for (std::size_t step = 0; step < steps_before(); ++step) before(step);
  }
  void run_after() {
    passed();
    for (std::size_t step = 0; step < steps_after(); ++step) after(step);
  }

 protected:
  Stage(const Job& job, std::vector<TaskInSlot> tasks) : job_(job), tasks_(std::move(tasks)) {}

  bool reads() const noexcept { return direction() == Direction::read; }

  const Job& job_;
  const std::vector<TaskInSlot> tasks_;
};

/// Between a file and host memory, in place or through slots. It has no part for a GPU.
std::unique_ptr<Stage> host_stage(const Job& job, std::vector<TaskInSlot> tasks);

/// Between a file and a GPU, through slots that lie in `staging`. `copy` has the segments or boxes
/// of them all, and must outlive the stage. `context` is that of the stream.
std::unique_ptr<Stage> slot_stage(const Job& job, std::vector<TaskInSlot> tasks, const Task& copy,
                                  const memory::SlotView& staging, Context context);

/// From a mapping of a file to a GPU. With `waits`, it fails if the file changes before its turn.
std::unique_ptr<Stage> mapped_stage(const Job& job, const Task& task,
                                    std::shared_ptr<const Window> window, bool waits);

/// Through cuFile. With a batch, `queue` makes blocking calls, and ignores its stream. The memory's
/// context, if it has one, is current.
std::unique_ptr<Stage> cufile_stage(const Job& job, const Task& task, CufileBatch* batch);

}  // namespace headrace::engine
