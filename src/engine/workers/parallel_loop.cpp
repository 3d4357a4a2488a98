#include "engine/workers/parallel_loop.hpp"

#include <algorithm>
#include <future>

namespace headrace::engine {

ParallelLoop::ParallelLoop(std::size_t count, std::shared_ptr<Outcome> outcome,
                           std::function<void(Cursor&)> visit, Then then)
    : count_(count),
      outcome_(std::move(outcome)),
      visit_(std::move(visit)),
      then_(std::move(then)),
      unfinished_(count) {}

std::shared_ptr<ParallelLoop> ParallelLoop::of(std::size_t count, std::shared_ptr<Outcome> outcome,
                                               std::function<void(std::size_t)> body, Then then) {
  auto visit = [each = std::move(body)](Cursor& cursor) {
    while (const auto number = cursor.next()) each(*number);
  };
  return std::make_shared<ParallelLoop>(count, std::move(outcome), std::move(visit),
                                        std::move(then));
}

std::shared_ptr<ParallelLoop> ParallelLoop::only(Then then) {
  return of(1, nullptr, [](std::size_t) {}, std::move(then));
}

std::optional<std::size_t> ParallelLoop::Cursor::next() {
  if (loop_.stopping() || (taken_ != 0 && turn_ != nullptr && turn_->over())) return {};
  const std::size_t number = loop_.next_++;
  if (number >= loop_.count_) return {};
  ++taken_;
  return number;
}

void ParallelLoop::cut_short() noexcept {
  const std::size_t taken = std::min(count_, next_.exchange(count_));
  if (taken != count_ && unfinished_.fetch_sub(count_ - taken) == count_ - taken) then_();
}

bool ParallelLoop::visit(const Turn* turn) noexcept {
  if (next_ >= count_) return false;
  Cursor cursor(*this, turn);
  try {
    visit_(cursor);
  } catch (...) {
    outcome_->fail(std::current_exception());
  }
  std::size_t finished = cursor.taken_;
  if (stopping()) finished += count_ - std::min(count_, next_.exchange(count_));
  if (finished != 0 && unfinished_.fetch_sub(finished) == finished) then_();
  return next_ < count_;
}

void for_each_in_parallel(std::size_t count, const Resources& resources,
                          const std::function<void(std::size_t)>& body, std::size_t least_share) {
  const std::size_t threads =
      std::min<std::size_t>({count / least_share, resources.cores, resources.widest()});
  if (threads < 2) {
    for (std::size_t number = 0; number < count; ++number) body(number);
    return;
  }
  std::mutex mutex;
  std::exception_ptr failure;
  const auto guarded = [&](std::size_t number) {
    try {
      body(number);
    } catch (...) {
      const std::lock_guard lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  const auto ended = std::make_shared<std::promise<void>>();
  const auto loop = ParallelLoop::of(count, nullptr, guarded, [ended] { ended->set_value(); });
  Workers::instance().post(loop, static_cast<unsigned>(threads) - 1, /*brief=*/true,
                           resources.pool_size());
  loop->run_here();
  ended->get_future().wait();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace headrace::engine
