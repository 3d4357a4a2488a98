#include "storage/remote/credentials.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "base/machine.hpp"
#include "base/runners.hpp"
#include "storage/remote/message.hpp"

namespace headrace {
namespace {

using base::Clock;

// Requests go on with the old credentials meanwhile, so a slow source holds nothing up.
constexpr std::chrono::minutes renewal_lead(5);
// A source that fails, or gives credentials that are already stale, is asked at most this often.
constexpr std::chrono::milliseconds least_interval(250);
constexpr std::chrono::hours longest_life(24 * 365);

void check(const Credentials& credentials) {
  if (credentials.token.empty() &&
      (credentials.access_key.empty() || credentials.secret_key.empty())) {
    base::fail("credentials need both an access key and a secret key, or a token");
  }
  if (!storage::remote::is_header_value(credentials.token)) {
    base::fail("the token holds a control character, such as the end of a line");
  }
}

}  // namespace

CredentialSource::CredentialSource(Credentials fixed) {
  check(fixed);
  cache_ = std::make_shared<detail::CredentialCache>(std::move(fixed));
}

CredentialSource::CredentialSource(std::function<Credentials()> fetch) {
  if (!fetch) base::fail("the function that fetches credentials is empty");
  cache_ = std::make_shared<detail::CredentialCache>(std::move(fetch));
}

bool CredentialSource::operator==(const CredentialSource& other) const noexcept {
  return cache_ == other.cache_ ||
         (cache_ && other.cache_ && cache_->fixed && cache_->fixed == other.cache_->fixed);
}

namespace detail {

CredentialCache::~CredentialCache() {
  state_.destroy();
  // Its end may block as well as its call, and this may be a thread that serves connections.
  if (fetch_) base::post(base::Runner::reaper, [dropped = std::move(fetch_)] {});
}

std::optional<Credentials> CredentialCache::current(Clock::time_point since) {
  if (fixed) return fixed;
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  const auto now = Clock::now();
  const bool usable = state.known && now < state.usable_until;
  if (!usable && state.failure && state.failed_at >= since) std::rethrow_exception(state.failure);
  if (!state.fetching && (!usable || now >= state.renew_at)) {
    if (!base::stopped(base::Runner::callbacks)) {
      base::start_thread("hr-credentials", [self = shared_from_this()] { self->refresh(); });
      state.fetching = true;
    } else if (!usable) {
      base::fail("they cannot be fetched after shutdown()");
    }
  }
  return usable ? state.known : std::nullopt;
}

bool CredentialCache::expire(const Credentials& used) {
  if (fixed) return false;
  const std::lock_guard lock(state_->mutex);
  if (state_->known == used) state_->known.reset();
  return true;
}

void CredentialCache::refresh() {
  Credentials fresh;
  std::exception_ptr failure;
  try {
    fresh = fetch_();
    check(fresh);
  } catch (...) {
    if (!std::current_exception()) throw;  // The thread is being cancelled.
    // Only the words are kept: the exception's own end might need an interpreter's lock.
    failure = std::make_exception_ptr(Error(base::describe(std::current_exception())));
  }
  State& state = *state_;
  const std::lock_guard lock(state.mutex);
  const auto now = Clock::now();
  state.fetching = false;
  state.failure = failure;
  if (failure) {
    state.failed_at = now;
    state.renew_at = now + least_interval;
    return;
  }
  Clock::duration life = longest_life;
  if (fresh.expiry) {
    const auto today = std::chrono::system_clock::now();
    life = std::clamp(*fresh.expiry, today + least_interval, today + longest_life) - today;
  }
  state.known = std::move(fresh);
  state.usable_until = now + life;
  state.renew_at = state.usable_until - std::min<Clock::duration>(life / 2, renewal_lead);
}

}  // namespace detail
}  // namespace headrace
