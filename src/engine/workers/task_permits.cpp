#include "engine/workers/task_permits.hpp"

namespace headrace::engine {

void TaskPermits::GiveBack::operator()(TaskPermits* permits) const noexcept {
  const std::lock_guard lock(permits->mutex_);
  if (--(permits->*count) == 0) permits->returned_.notify_all();
}

void TaskPermits::track(std::span<const Task> tasks) {
  done_.assign(tasks.size(), false);
  tasks_ = tasks;
}

TaskPermits::Permit TaskPermits::grant(unsigned TaskPermits::* count, const Task* finishes) {
  if (tasks_.empty()) return {};
  const std::lock_guard lock(mutex_);
  if (withdrawn_) throw Withdrawn();
  if (finishes != nullptr) done_[static_cast<std::size_t>(finishes - tasks_.data())] = true;
  ++(this->*count);
  return {this, {count}};
}

TaskPermits::Permit TaskPermits::to_call_cuda() {
  return grant(&TaskPermits::calling_cuda_, nullptr);
}

TaskPermits::Permit TaskPermits::to_access_file() {
  return grant(&TaskPermits::accessing_, nullptr);
}

TaskPermits::Permit TaskPermits::to_finish(const Task& task) {
  return grant(&TaskPermits::accessing_, &task);
}

std::vector<Task> TaskPermits::withdraw() {
  std::unique_lock lock(mutex_);
  withdrawn_ = true;
  returned_.wait(lock, [this] { return calling_cuda_ == 0; });
  lock.unlock();

  std::vector<Task> left;
  for (std::size_t index = 0; index < tasks_.size(); ++index) {
    if (done_[index]) continue;
    Task& task = left.emplace_back(tasks_[index]);
    if (index != 0 && done_[index - 1]) task.chained = false;
  }
  return left;
}

bool TaskPermits::files_are_free() {
  const std::lock_guard lock(mutex_);
  return accessing_ == 0;
}

}  // namespace headrace::engine
