#include "engine/transfer/budgets.hpp"

#include <mutex>

#include "base/fork.hpp"
#include "base/highest.hpp"
#include "memory/staging_pool.hpp"
#include "memory/stream_staging.hpp"

namespace headrace::engine {
namespace {

struct Budgets {
  std::mutex mutex;
  base::Highest staging;
  std::uint64_t latest_staging = 0;  // It stays in force once nothing is in flight.
  std::uint64_t applied_staging = 0;

  void apply() {
    const std::uint64_t bytes = std::max(staging.value(), latest_staging);
    if (std::exchange(applied_staging, bytes) == bytes) return;
    memory::StagingPool::instance().set_budget(bytes);
    memory::set_stream_budget(bytes);
  }
};
constinit base::PerProcess<Budgets> budgets;

}  // namespace

StagingBudget::StagingBudget(std::uint64_t bytes) : bytes_(bytes) {
  Budgets& all = *budgets;
  const std::lock_guard lock(all.mutex);
  all.staging.add(bytes_);
  all.latest_staging = bytes_;
  all.apply();
}

StagingBudget::~StagingBudget() {
  Budgets& all = *budgets;
  const std::lock_guard lock(all.mutex);
  all.staging.remove(bytes_);
  all.apply();
}

}  // namespace headrace::engine
