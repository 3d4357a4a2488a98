#pragma once

#include <deque>
#include <memory>
#include <mutex>

#include "engine/workers/parallel_loop.hpp"

namespace headrace::engine {

/// Runs loops in the order of their arrival, on at most `width` workers in all. A worker goes from
/// one loop to the next without sleeping, and does not wait for the others to finish the first.
class LoopQueue final : public Work, public std::enable_shared_from_this<LoopQueue> {
 public:
  /// `workers` has a thread. Each worker calls `on_leaving` when it has done its share of a loop,
  /// and while that loop still exists.
  LoopQueue(Workers& workers, unsigned width, unsigned pool_size, Then on_leaving)
      : workers_(workers),
        width_(width),
        pool_size_(pool_size),
        on_leaving_(std::move(on_leaving)) {}

  /// `count` is the loop's.
  void add(std::shared_ptr<ParallelLoop> loop, std::size_t count, bool brief);

  bool take_turn(const Turn& turn) noexcept override;

 private:
  Workers& workers_;
  const unsigned width_;
  const unsigned pool_size_;
  const Then on_leaving_;

  std::mutex mutex_;  // Guards what follows, and is never held while a loop runs.
  std::deque<std::shared_ptr<ParallelLoop>> loops_;
  unsigned tickets_ = 0;
};

}  // namespace headrace::engine
