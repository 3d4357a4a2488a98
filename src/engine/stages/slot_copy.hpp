#pragma once

#include <cstddef>

#include "cuda/driver.hpp"
#include "engine/plan/planner.hpp"
#include "headrace/context.hpp"
#include "memory/staging_block.hpp"

namespace headrace::engine {

using memory::SlotView;

inline constexpr const char* unpinned_reason =
    "staging memory could not be pinned, so GPU copies are slower";

/// The GPU's side of a staged task. Long segments go by the copy engines. Each such copy costs
/// microseconds, so many short ones go by one kernel, which finds their table behind them in the
/// slot. So do boxes.
class SlotCopy {
 public:
  SlotCopy(const Task& task, const SlotView& slot, Context context);

  /// The most that the table takes for these segments, alone or among others.
  static std::size_t table_bytes(const Task& task);
  /// Whether it has segments, and they are long on average.
  static bool is_for_copy_engines(const Task& task);

  /// Must come before the queued work runs. Never calls CUDA.
  void write_table() const;
  /// The context is current.
  void queue(CUstream stream) const;

 private:
  const Task& task_;
  SlotView slot_;
  Context context_;
  std::size_t rows_;  // Of the table; 0 if the kernel is not used.
};

}  // namespace headrace::engine
