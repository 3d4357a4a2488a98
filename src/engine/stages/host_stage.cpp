#include <cstring>

#include "engine/arrays/box_on_host.hpp"
#include "engine/stages/stage.hpp"

namespace headrace::engine {
namespace {

class HostStage final : public Stage {
 public:
  HostStage(const Job& job, std::vector<TaskInSlot> tasks) : Stage(job, std::move(tasks)) {}

  std::size_t steps_before() const override { return reads() || is_staged() ? tasks_.size() : 0; }

  void before(std::size_t step) override {
    const auto [task, slot] = tasks_[step];
    if (!reads()) return copy(*task, slot);
    const base::RouteBytes moved = job_.access(*task, slot);
    copy(*task, slot);
    job_.outcome().count(Direction::read, moved, is_staged());
  }

  std::size_t steps_after() const override { return reads() ? 0 : tasks_.size(); }

  void after(std::size_t step) override {
    const auto [task, slot] = tasks_[step];
    job_.outcome().count(Direction::write, job_.access(*task, slot), is_staged());
  }

 private:
  bool is_staged() const { return tasks_.front().task->way == Way::staged; }

  void copy(const Task& task, std::byte* slot) const {
    for (const auto& [address, at, size] : task.segments) {
      std::byte* const memory = base::pointer_to(address);
      std::memcpy(reads() ? memory : slot + at, reads() ? slot + at : memory, size);
    }
    for (const cuda::Box& box : task.boxes) move_box(box, slot, /*gather=*/!reads());
  }
};

}  // namespace

std::unique_ptr<Stage> host_stage(const Job& job, std::vector<TaskInSlot> tasks) {
  return std::make_unique<HostStage>(job, std::move(tasks));
}

}  // namespace headrace::engine
