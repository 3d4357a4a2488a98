#include <cstring>

#include "engine/stages/slot_copy.hpp"
#include "engine/stages/stage.hpp"

namespace headrace::engine {
namespace {

class SlotStage final : public Stage {
 public:
  SlotStage(const Job& job, std::vector<TaskInSlot> tasks, const SlotCopy& copy)
      : Stage(job, std::move(tasks)), copy_(copy) {}

  std::size_t steps_before() const override { return reads() ? tasks_.size() : 1; }

  void before(std::size_t step) override {
    if (step == 0) copy_.write_table();
    if (reads()) read_.add(job_.access(*tasks_[step].task, tasks_[step].slot));
  }

  void blank(std::size_t step) noexcept override {
    if (step == 0) copy_.write_table();
    if (!reads()) return;
    const auto [task, slot] = tasks_[step];
    if (!task->boxes.empty()) std::memset(slot, 0, task->filled);
    for (const Segment& segment : task->segments) std::memset(slot + segment.at, 0, segment.size);
  }

  void queue(CUstream stream) override { copy_.queue(stream); }

  void passed() noexcept override {
    if (!reads()) return;
    base::RouteBytes moved;
    moved.add(read_);
    job_.outcome().count(Direction::read, moved, /*staged=*/true);
  }

  std::size_t steps_after() const override { return reads() ? 0 : tasks_.size(); }

  void after(std::size_t step) override {
    const auto [task, slot] = tasks_[step];
    job_.outcome().count(Direction::write, job_.access(*task, slot), /*staged=*/true);
  }

 private:
  const SlotCopy copy_;
  base::ByRoute<base::Counter> read_;
};

}  // namespace

std::unique_ptr<Stage> slot_stage(const Job& job, std::vector<TaskInSlot> tasks, const Task& copy,
                                  const memory::SlotView& staging, Context context) {
  return std::make_unique<SlotStage>(job, std::move(tasks), SlotCopy(copy, staging, context));
}

}  // namespace headrace::engine
