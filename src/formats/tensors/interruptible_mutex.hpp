#pragma once

#include <condition_variable>
#include <mutex>
#include <utility>

#include "base/wait.hpp"

namespace headrace::tensors {

/// A mutex that may be held for long, so an InterruptScope may end the wait for it.
class InterruptibleMutex {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    base::wait(released_, lock, [this] { return !held_; });
    held_ = true;
  }

  bool try_lock() {
    const std::lock_guard lock(mutex_);
    return !std::exchange(held_, true);
  }

  void unlock() {
    const std::lock_guard lock(mutex_);
    held_ = false;
    released_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable released_;
  bool held_ = false;
};

}  // namespace headrace::tensors
