#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "engine/plan/planner.hpp"

namespace headrace::engine {

/// Lets another thread take a transfer's unfinished tasks from the workers without waiting for a
/// disk or a GPU. A worker holds a permit for each step that has an effect. Once the tasks are
/// withdrawn it gets no more, and what it had begun is done again by whoever took them.
class TaskPermits {
 public:
  /// What a worker gets in place of a permit. It drops its tasks, which is no failure.
  struct Withdrawn {};

  struct GiveBack {
    unsigned TaskPermits::* count;

    void operator()(TaskPermits* permits) const noexcept;
  };
  using Permit = std::unique_ptr<TaskPermits, GiveBack>;

  /// Before any permit is asked for. Without this call they cost nothing, and are never withdrawn.
  void track(std::span<const Task> tasks);

  [[nodiscard]] Permit to_call_cuda();
  /// A stream may come to wait for these, so nothing under one may call CUDA, or wait for a thread
  /// that does, unless the task is an `obstacle_to_stream`.
  [[nodiscard]] Permit to_access_file();
  /// The same for the last step of a task, which from now on counts as done.
  [[nodiscard]] Permit to_finish(const Task& task);

  /// Gives copies of the tasks that are not done. Waits only for the permits to call CUDA.
  std::vector<Task> withdraw();
  /// Once they are withdrawn: whether the last access to a file has ended. Never calls CUDA.
  bool files_are_free();

 private:
  Permit grant(unsigned TaskPermits::* count, const Task* finishes);

  std::span<const Task> tasks_;

  std::mutex mutex_;  // Guards what follows.
  std::condition_variable returned_;
  bool withdrawn_ = false;
  unsigned calling_cuda_ = 0;
  unsigned accessing_ = 0;
  std::vector<bool> done_;
};

}  // namespace headrace::engine
