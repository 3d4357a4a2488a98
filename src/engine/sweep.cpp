#include "engine/sweep.hpp"

#include <algorithm>

namespace headrace::engine {

Sweep::Sweep(std::size_t count, std::shared_ptr<Outcome> outcome,
             std::function<void(Cursor&)> visit, std::function<void()> then)
    : count_(count),
      outcome_(std::move(outcome)),
      visit_(std::move(visit)),
      then_(std::move(then)),
      unfinished_(count) {}

std::optional<std::size_t> Sweep::Cursor::next() {
  if (sweep_.outcome_->stopping() || (taken_ != 0 && turn_ != nullptr && turn_->over())) return {};
  const std::size_t number = sweep_.next_++;
  if (number >= sweep_.count_) return {};
  ++taken_;
  return number;
}

void Sweep::cut_short() noexcept {
  const std::size_t taken = std::min(count_, next_.exchange(count_));
  if (taken != count_ && unfinished_.fetch_sub(count_ - taken) == count_ - taken) then_();
}

bool Sweep::visit(const Turn* turn) noexcept {
  if (next_ >= count_) return false;
  Cursor cursor(*this, turn);
  try {
    visit_(cursor);
  } catch (...) {
    outcome_->fail(std::current_exception());
  }
  std::size_t finished = cursor.taken_;
  if (outcome_->stopping()) finished += count_ - std::min(count_, next_.exchange(count_));
  if (finished != 0 && unfinished_.fetch_sub(finished) == finished) then_();
  return next_ < count_;
}

}  // namespace headrace::engine
