#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>

#include "engine/plan/resources.hpp"
#include "engine/transfer/outcome.hpp"
#include "engine/workers/workers.hpp"

namespace headrace::engine {

/// Runs on whichever thread ended the work, perhaps the caller's, and must not throw.
using storage::Then;

/// Shares out the numbers below `count` among workers, and tells when all are dealt with. A failure
/// or a cancellation of the outcome, if there is one, skips those not yet handed out.
class ParallelLoop final : public Work {
 public:
  /// Gives one worker its numbers.
  class Cursor {
   public:
    /// None once they have run out, or the worker's turn is over.
    std::optional<std::size_t> next();

   private:
    friend ParallelLoop;
    Cursor(ParallelLoop& loop, const Turn* turn) : loop_(loop), turn_(turn) {}

    ParallelLoop& loop_;
    const Turn* turn_;
    std::size_t taken_ = 0;
  };

  /// `visit` takes numbers until there are none, and has finished with them all when it returns or
  /// throws. Until it has one, the loop may be over, so it must touch nothing. `then` runs once,
  /// after the last visit that had any, and must not throw. `count` is not zero.
  ParallelLoop(std::size_t count, std::shared_ptr<Outcome> outcome,
               std::function<void(Cursor&)> visit, Then then);

  /// The same with a call for each number. Without an outcome, `body` must not throw.
  static std::shared_ptr<ParallelLoop> of(std::size_t count, std::shared_ptr<Outcome> outcome,
                                          std::function<void(std::size_t)> body, Then then);
  /// One that only has a worker call `then`.
  static std::shared_ptr<ParallelLoop> only(Then then);

  bool take_turn(const Turn& turn) noexcept override { return visit(&turn); }
  /// Hands out no more numbers. `then` may run on this thread.
  void cut_short() noexcept;
  /// Does it all on this thread.
  void run_here() noexcept { visit(nullptr); }

 private:
  bool visit(const Turn* turn) noexcept;
  bool stopping() const noexcept { return outcome_ && outcome_->stopping(); }

  const std::size_t count_;
  const std::shared_ptr<Outcome> outcome_;
  const std::function<void(Cursor&)> visit_;
  const Then then_;
  std::atomic<std::size_t> next_ = 0;
  std::atomic<std::size_t> unfinished_;
};

/// Waking a worker takes about as long as this many calls that each make a few system calls.
inline constexpr std::size_t short_calls_for_a_worker = 8;

/// Calls `body` for each number, on this thread and on a worker for each `least_share` of them.
/// Waits only for calls that have begun, and throws the first failure.
void for_each_in_parallel(std::size_t count, const Resources& resources,
                          const std::function<void(std::size_t)>& body,
                          std::size_t least_share = short_calls_for_a_worker);

}  // namespace headrace::engine
