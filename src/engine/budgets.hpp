#pragma once

#include <cstdint>

namespace headrace::engine {

// Staging memory and connections are shared by the whole process, but each transfer was submitted
// under settings of its own. The process follows the highest of those in flight, so that a low
// setting made for one transfer holds no other back.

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

/// While it lives, there may be as many requests in flight as the `connections` setting allowed
/// when it was made.
class ConnectionBudget {
 public:
  ConnectionBudget();
  ConnectionBudget(const ConnectionBudget&) = delete;
  ConnectionBudget& operator=(const ConnectionBudget&) = delete;
  ~ConnectionBudget();

  unsigned connections() const noexcept { return connections_; }

 private:
  unsigned connections_;
};

}  // namespace headrace::engine
