#include "base/failure.hpp"
#include "engine/stages/stage.hpp"

namespace headrace::engine {
namespace {

class MappedStage final : public Stage {
 public:
  MappedStage(const Job& job, const Task& task, std::shared_ptr<const Window> window, bool waits)
      : Stage(job, {{&task, nullptr}}), window_(std::move(window)), waits_(waits) {}

  std::size_t steps_before() const override { return waits_ ? 1 : 0; }

  // The window was pinned at submission, and may no longer be the file's pages.
  void before(std::size_t /*step*/) override {
    storage::Backend& file = job_.file_of(job_.run_of(task()));
    storage::Version now = file.version();
    now.touched = window_->version().touched;
    if (now != window_->version()) {
      base::fail_io(ESTALE, "read", file.location(),
                    "it changed while its mapping waited in a stream");
    }
  }

  void queue(CUstream stream) override { window_->queue(task(), stream); }

  void passed() noexcept override {
    job_.outcome().count(Direction::read, Route::mapped, task().payload, !window_->pinned());
  }

 private:
  const Task& task() const { return *tasks_.front().task; }

  const std::shared_ptr<const Window> window_;
  const bool waits_;
};

}  // namespace

std::unique_ptr<Stage> mapped_stage(const Job& job, const Task& task,
                                    std::shared_ptr<const Window> window, bool waits) {
  return std::make_unique<MappedStage>(job, task, std::move(window), waits);
}

}  // namespace headrace::engine
