#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/wait.hpp"
#include "headrace/span.hpp"

namespace headrace::engine {

/// What keeps a transfer's memory alive. Deleters run with no lock held, and never on a worker.
class Owners {
 public:
  /// Before the transfer starts. `pageable` says that dropping it cannot wait for a GPU.
  void keep(Span::Owner owner, bool pageable);

  /// For the reaper.
  void drop_all();
  /// For a caller who has seen the transfer end, and may now expect to unmap or resize its memory.
  /// Drops the pageable owners here, or waits until the deadline for the thread that is doing so.
  void drop_pageable(base::Clock::time_point deadline);

 private:
  std::mutex mutex_;
  std::condition_variable dropped_;
  std::thread::id dropping_;
  std::vector<Span::Owner> pageable_;
  std::vector<Span::Owner> others_;
};

}  // namespace headrace::engine
