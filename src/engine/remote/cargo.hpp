#pragma once

#include <cstdint>

#include "cuda/lane.hpp"
#include "engine/job.hpp"
#include "memory/staging_block.hpp"

namespace headrace::engine {

/// Pieces of one context's memory that share some staging memory, packed as they come.
class Cargo {
 public:
  Cargo(Direction direction, std::uint32_t place, std::uint64_t capacity);

  /// Gives as much of the piece a place as there is room for, which may be nothing.
  Segment add(const Piece& piece);
  const Task& task() const noexcept { return task_; }

  /// Queues the copies between `staged` and the GPU, on a lane of that GPU.
  void queue(const Job& job, const memory::SlotView& staged, cuda::LaneLease& lane) const;

 private:
  Task task_;
  std::uint64_t capacity_;
  std::uint32_t last_entry_ = 0;
};

/// Waits for the cargo that has been queued on `lane`, of that many bytes in all.
void await_cargo(cuda::LaneLease& lane, std::uint64_t bytes);

}  // namespace headrace::engine
