#include "engine/ordered/stage.hpp"

#include <cstring>

#include "base/failure.hpp"
#include "engine/movers/cufile_calls.hpp"
#include "engine/movers/mover.hpp"
#include "engine/movers/slot_copy.hpp"

namespace headrace::engine {
namespace {

/// Host memory, in place or through a buffer. The stream only waits for it.
class HostStage final : public Stage {
 public:
  HostStage(const Job& job, std::vector<Load::Member> members, std::byte* buffer)
      : job_(job), members_(std::move(members)), buffer_(buffer) {
    chores_before = members_.size();
  }

  std::pair<const Task*, std::byte*> access_of(bool /*is_after*/,
                                               std::size_t chore) const override {
    return {members_[chore].task, buffer_ + members_[chore].at};
  }

  void before(std::size_t chore) override {
    move_on_host(job_, *members_[chore].task, buffer_ + members_[chore].at);
  }

 private:
  const Job& job_;
  std::vector<Load::Member> members_;
  std::byte* buffer_;
};

/// A GPU's memory, through a buffer.
class LoadStage final : public Stage {
 public:
  LoadStage(const Job& job, Load load, const SlotView& buffer, Context context)
      : job_(job),
        load_(std::move(load)),
        buffer_(buffer.host),
        copy_(load_.whole, buffer, context),
        read_(load_.members.size()) {
    chores_before = reads() ? load_.members.size() : 1;
    chores_after = reads() ? 0 : load_.members.size();
  }

  void queue(CUstream stream) override { copy_.queue(stream); }

  std::pair<const Task*, std::byte*> access_of(bool is_after, std::size_t chore) const override {
    if (is_after == reads()) return {};
    return {load_.members[chore].task, buffer_ + load_.members[chore].at};
  }

  void before(std::size_t chore) override {
    if (chore == 0) copy_.write_table();
    if (reads()) read_[chore] = access(chore);
  }

  void blank(std::size_t chore) noexcept override {
    if (chore == 0) copy_.write_table();
    if (!reads()) return;
    const auto& [task, at] = load_.members[chore];
    if (!task->boxes.empty()) std::memset(buffer_ + at, 0, task->filled);
    for (const Segment& segment : task->segments)
      std::memset(buffer_ + at + segment.at, 0, segment.size);
  }

  void passed() noexcept override {
    for (const auto& moved : read_) job_.outcome().count(Direction::read, moved, /*staged=*/true);
  }

  void after(std::size_t chore) override {
    job_.outcome().count(Direction::write, access(chore), /*staged=*/true);
  }

 private:
  bool reads() const { return load_.whole.direction == Direction::read; }
  base::RouteBytes access(std::size_t chore) const {
    return job_.access(*load_.members[chore].task, buffer_ + load_.members[chore].at);
  }

  const Job& job_;
  Load load_;
  std::byte* buffer_;
  SlotCopy copy_;
  std::vector<base::RouteBytes> read_;
};

class MappedStage final : public Stage {
 public:
  MappedStage(const Job& job, const Task& task, std::shared_ptr<const Window> window)
      : job_(job), task_(task), window_(std::move(window)) {
    chores_before = 1;
  }

  void queue(CUstream stream) override { window_->queue(task_, stream); }

  // The window was pinned at submission, and may no longer be the file's pages.
  void before(std::size_t /*chore*/) override {
    storage::Version now = file().version();
    now.touched = window_->version().touched;
    if (now != window_->version()) {
      base::fail_io(ESTALE, "read", file().location(),
                    "it changed while its mapping waited in a stream");
    }
  }

  void passed() noexcept override {
    job_.outcome().count(Direction::read, Route::mapped, task_.payload, /*staged=*/false);
  }

 private:
  storage::Backend& file() const { return job_.file_of(job_.run_of(task_)); }

  const Job& job_;
  const Task& task_;
  std::shared_ptr<const Window> window_;
};

class CufileStage final : public Stage {
 public:
  CufileStage(const Job& job, const Task& task) : calls_(job, task) {
    chores_after = 1;
    job.outcome().keep_for_reaper(calls_.file());
  }

  void queue(CUstream stream) override { calls_.queue(stream); }
  void after(std::size_t /*chore*/) override { calls_.settle(); }

 private:
  CufileCalls calls_;
};

}  // namespace

std::optional<Stages> unstaged_stages(const Job& job, std::span<const Task> tasks) {
  Stages stages;
  std::vector<Load::Member> in_place;
  for (const Task& task : tasks) {
    if (task.way == Way::in_place) {
      in_place.push_back({&task, 0});
    } else if (task.way == Way::cufile) {
      stages.push_back(std::make_unique<CufileStage>(job, task));
    } else if (task.way == Way::mapped) {
      // The pages that a queued write will fill cannot be pinned yet.
      if (QueuedWrite::furthest_end(job.file_of(job.run_of(task)).identity()) != 0) return {};
      auto window = job.window_for(task);
      if (!window->pinned()) return {};
      stages.push_back(std::make_unique<MappedStage>(job, task, std::move(window)));
    }
  }
  if (!in_place.empty())
    stages.push_back(std::make_unique<HostStage>(job, std::move(in_place), nullptr));
  return stages;
}

void add_loads(Stages& stages, const Job& job, Layout layout, std::span<const SlotView> buffers,
               Context context) {
  for (std::size_t index = 0; index < layout.loads.size(); ++index) {
    Load& load = layout.loads[index];
    SlotView buffer = buffers[index % buffers.size()];
    // A kernel cannot reach another context's memory, but a copy can.
    if (load.whole.place != 0 && job.context_of(load.whole) != context) buffer.device = 0;
    if (load.whole.place == 0) {
      stages.push_back(std::make_unique<HostStage>(job, std::move(load.members), buffer.host));
    } else {
      stages.push_back(std::make_unique<LoadStage>(job, std::move(load), buffer, context));
    }
    if (index >= buffers.size()) stages.back()->follows = stages.size() - 1 - buffers.size();
  }
}

}  // namespace headrace::engine
