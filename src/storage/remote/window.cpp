#include "storage/remote/window.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"

namespace headrace::storage::remote {
namespace {

using namespace std::chrono_literals;

// TCP copes with hundreds of connections as long as each has this much, in bytes a second.
constexpr double prompt_rate = 2e6;
// Where each of many connections has this multiple of it, the link has room for that many more.
constexpr std::size_t leap = 8;
// For the scheduling of threads, at both ends.
constexpr Window::Duration timing_noise = 20ms;
// After a fall, and four times as long each time that the same limit is met again.
constexpr Window::Duration first_calm = 500ms;
// After an experiment that gained nothing, and twice as long after the next.
constexpr Window::Duration first_rest = 4s;
constexpr Window::Duration longest_rest = 60s;
constexpr Window::Duration shortest_sample = 200ms;
constexpr Window::Duration longest_sample = 2s;
// Servers send in bursts, and a sample needs a few from each connection.
constexpr std::uint64_t sample_bytes = 128 * KiB;
// A silent origin leaves the link idle, but may yet answer all at once over a slow one.
constexpr std::size_t widest_in_silence = 128;

double in_seconds(Window::Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

Window::Duration Window::patience() const noexcept { return 3 * latency_ + 2 * timing_noise; }

Window::Duration Window::spread() const noexcept { return std::max(least_latency_, timing_noise); }

void Window::note_latency(Duration latency) noexcept {
  const bool first = latency_ == Duration();
  latency_ = first ? latency : latency_ + (latency - latency_) / 8;
  least_latency_ = first ? latency : std::min(least_latency_, latency);
}

bool Window::note_progress(Time now, std::uint64_t bytes, Duration taken,
                           const Load& load) noexcept {
  // A new connection spends two round trips on its handshakes.
  const double allowed =
      in_seconds(3 * least_latency_ + timing_noise) + static_cast<double>(bytes) / prompt_rate;
  if (in_seconds(taken) > allowed) return false;
  // Counted from the connections that are served, as the others may be lying in a queue.
  std::size_t to = std::min(size_ + 3, step_from(load.served, 4));
  const std::size_t sharing = std::min(load.served, load.in_flight);
  if (!wary() && sharing >= many &&
      static_cast<double>(bytes) > leap * prompt_rate * in_seconds(taken - least_latency_)) {
    to = std::max(to, leap * sharing);
  }
  to = std::min(to, load.ceiling);
  if (now >= calm_until_ && to > size_) {
    widen(to);
    trial_.reset();
  }
  return true;
}

void Window::fall(Time now, std::size_t to) noexcept {
  to = std::clamp<std::size_t>(to, 1, size_);
  if (now >= calm_until_) {
    const bool met_again = wary() && to <= limit_ + 1 && to + 1 >= limit_;
    calm_ = met_again ? std::min(4 * calm_, longest_rest) : first_calm;
    calm_until_ = now + calm_;
  }
  size_ = limit_ = to;
  last_fall_ = now;
  sample_.reset();
  trial_.reset();
}

void Window::review(Time now, const Load& load) noexcept {
  // There are too few requests for the whole experiment, but enough for a smaller one.
  if (trial_ && 4 * load.in_flight < 3 * size_ && 2 * load.in_flight >= 3 * trial_->size_before) {
    size_ = load.in_flight;
  }
  if (4 * load.in_flight < 3 * size_) {  // Such a sample would say nothing about the window.
    if (trial_) size_ = trial_->size_before;
    trial_.reset();
    sample_.reset();
    return;
  }
  if (!sample_) sample_ = {.since = now + patience()};
  if (now < sample_->since) return;
  if (!sample_->moved_before) sample_ = {now, load.moved};
  const Duration taken = now - sample_->since;
  const std::uint64_t moved = load.moved - sample_->moved_before.value_or(0);
  if (taken < std::max(shortest_sample, patience())) return;
  if (moved == 0 && !trial_) {
    sample_.reset();
    if (wary()) return;
    size_ = std::max(size_, std::min({2 * size_, widest_in_silence, load.ceiling}));
  } else if (moved >= sample_bytes * load.in_flight ||
             taken >= std::max(longest_sample, patience())) {
    sample_.reset();
    judge(now, static_cast<double>(moved) / in_seconds(taken), load);
  }
}

void Window::judge(Time now, double rate, const Load& load) noexcept {
  std::size_t factor = 2;
  if (const auto trial = std::exchange(trial_, {})) {
    const double added = static_cast<double>(size_) / static_cast<double>(trial->size_before) - 1;
    if (rate <= trial->rate_before * (1 + added / 3)) {
      size_ = trial->size_before;
      rest_ = std::clamp(2 * rest_, first_rest, longest_rest);
      next_trial_ = now + rest_;
      return;
    }
    if (rate >= trial->rate_before * (1 + added * 3 / 4)) factor = 4;
    rest_ = {};
    widen(size_);
  }
  const std::size_t to = std::min(step_from(size_, factor), load.ceiling);
  // With more in flight than it allows, the rate is that of an earlier size.
  if (now < std::max(next_trial_, calm_until_) || to <= size_ ||
      load.in_flight > size_ + size_ / 4) {
    return;
  }
  trial_ = {size_, rate};
  size_ = to;
}

std::size_t Window::step_from(std::size_t size, std::size_t factor) const noexcept {
  return size + std::max<std::size_t>(1, (factor - 1) * (size - std::min(size, limit_)));
}

void Window::widen(std::size_t to) noexcept {
  size_ = to;
  if (size_ >= limit_ + first_size) limit_ = 0;
  sample_.reset();
}

}  // namespace headrace::storage::remote
