#include "engine/stages/cufile_batch.hpp"
#include "engine/stages/stage.hpp"

namespace headrace::engine {
namespace {

class CufileStage final : public Stage {
 public:
  CufileStage(const Job& job, const Task& task, CufileBatch* batch)
      : Stage(job, {{&task, nullptr}}), calls_(job, task), batch_(batch) {
    if (batch == nullptr) job.outcome().keep_for_reaper(calls_.file());
  }

  void queue(CUstream stream) override {
    if (batch_ == nullptr) return calls_.queue(stream);
    if (tasks_.front().task->place != 0) batch_->run_if_worthwhile(calls_);
    calls_.run();  // Also whatever a batch left short.
  }

  std::size_t steps_after() const override { return 1; }
  void after(std::size_t /*step*/) override { calls_.settle(); }

 private:
  CufileCalls calls_;
  CufileBatch* const batch_;
};

}  // namespace

std::unique_ptr<Stage> cufile_stage(const Job& job, const Task& task, CufileBatch* batch) {
  return std::make_unique<CufileStage>(job, task, batch);
}

}  // namespace headrace::engine
