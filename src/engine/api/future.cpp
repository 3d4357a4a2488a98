#include "headrace/future.hpp"

#include "base/failure.hpp"
#include "engine/transfer/outcome.hpp"
#include "headrace/interrupt.hpp"

namespace headrace {

Future::Future(std::shared_ptr<detail::Outcome> outcome) noexcept : outcome_(std::move(outcome)) {}

Future::Future(Future&& other) noexcept = default;

Future& Future::operator=(Future&& other) noexcept {
  if (this != &other) {
    finish();
    outcome_ = std::move(other.outcome_);
  }
  return *this;
}

Future::~Future() { finish(); }

void Future::finish() noexcept {
  if (!outcome_) return;
  if (outcome_->inherited()) {
    base::abandon(std::move(outcome_));
  } else if (outcome_->borrows()) {
    const InterruptScope uninterruptible({});
    outcome_->wait();
  }
}

detail::Outcome& Future::outcome() const {
  if (!outcome_) base::fail("the future has been moved from");
  if (outcome_->inherited()) {
    base::fail("the future belongs to the process from which this one was forked");
  }
  outcome_->demand();
  return *outcome_;
}

std::uint64_t Future::result() const { return result(Seconds::max()); }

std::uint64_t Future::result(Seconds timeout) const {
  if (!wait(timeout)) {
    const auto [moved, total] = progress();
    base::fail<Timeout>("the transfer is still running after {} s, with {} of {} bytes moved",
                        timeout.count(), moved, total);
  }
  if (outcome_->error()) {
    outcome_->mark_seen();
    std::rethrow_exception(outcome_->error());
  }
  return outcome_->report().bytes;
}

void Future::wait() const { wait(Seconds::max()); }

bool Future::wait(Seconds timeout) const {
  using base::Clock;
  constexpr Seconds for_ever = std::chrono::years(100);  // More would overflow the clock.
  auto deadline = Clock::time_point::max();
  if (timeout < for_ever) {
    deadline = Clock::now() +
               std::chrono::duration_cast<Clock::duration>(std::max(timeout, Seconds::zero()));
  }
  if (!outcome().wait(deadline)) return false;
  outcome_->release_host_memory(deadline);
  return true;
}

bool Future::done() const { return outcome().done(); }

Progress Future::progress() const { return outcome().progress(); }

const Report& Future::report() const& {
  wait();
  return outcome_->report();
}

std::exception_ptr Future::unseen_failure() const {
  return outcome().failed_unseen() ? outcome_->error() : nullptr;
}

bool Future::cancel() const { return !done() && outcome_->cancel(); }

void Future::add_done_callback(std::function<void(const Future&)> callback) const {
  if (!callback) base::fail("the callback is empty");
  if (!outcome().call_when_done(callback)) callback(*this);
}

}  // namespace headrace
