#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/job.hpp"
#include "engine/ordered/layout.hpp"
#include "memory/staging_block.hpp"

namespace headrace::engine {

/// One turn of a transfer in its stream: chores on the host, then what was queued on the stream,
/// then more chores. Chores of one phase run side by side, on threads that never call CUDA.
class Stage {
 public:
  Stage() = default;
  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;
  /// Never calls CUDA either.
  virtual ~Stage() = default;

  std::size_t chores_before = 0;
  std::size_t chores_after = 0;
  /// The earlier stage whose buffer it takes over.
  std::optional<std::size_t> follows;

  /// On the submitting thread, with the stream's context current.
  virtual void queue(CUstream /*stream*/) {}
  /// The task whose file a chore of either phase reaches, and its slot; null if it has none.
  virtual std::pair<const Task*, std::byte*> access_of(bool /*is_after*/,
                                                       std::size_t /*chore*/) const {
    return {};
  }
  virtual void before(std::size_t /*chore*/) {}
  /// In place of `before`, or after it has thrown, once the transfer has failed. The queued work
  /// runs whatever happens, and must then find zeros and not another transfer's bytes.
  virtual void blank(std::size_t /*chore*/) noexcept {}
  /// When the stream has passed, unless the transfer has failed.
  virtual void passed() noexcept {}
  virtual void after(std::size_t /*chore*/) {}
};

using Stages = std::vector<std::unique_ptr<Stage>>;

/// For the tasks that are not staged. Gives nothing if they cannot be queued ahead of time.
std::optional<Stages> unstaged_stages(const Job& job, std::span<const Task> tasks);

/// Appends a stage for each load. They use the buffers in turn.
void add_loads(Stages& stages, const Job& job, Layout layout,
               std::span<const memory::SlotView> buffers, Context context);

}  // namespace headrace::engine
