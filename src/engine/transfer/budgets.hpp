#pragma once

#include <cstdint>

namespace headrace::engine {

// Staging memory is shared by the whole process, but each transfer was submitted under settings of
// its own. The process follows the highest of those in flight, so that a low setting made for one
// transfer holds no other back.

/// While it lives, staging may grow to `bytes`.
class StagingBudget {
 public:
  explicit StagingBudget(std::uint64_t bytes);
  StagingBudget(const StagingBudget&) = delete;
  StagingBudget& operator=(const StagingBudget&) = delete;
  ~StagingBudget();

 private:
  std::uint64_t bytes_;
};

}  // namespace headrace::engine
