#pragma once

#include <chrono>
#include <optional>
#include <string_view>

#include "base/wait.hpp"
#include "headrace/remote_options.hpp"
#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

using Seconds = RemoteOptions::Seconds;

/// A server that asks for a longer wait gets an error in its place.
inline constexpr Seconds longest_retry_after{300};

/// How long a request goes on through 429 and 503, unless `attempts` is given.
inline constexpr Seconds throttling_patience{60};

constexpr bool is_throttling(int status) { return status == 429 || status == 503; }
bool is_retried(int status, const RemoteOptions& options);

/// The wait after that many failed attempts. `chance`, from 0 to 1, spreads requests that failed
/// together.
Seconds backoff(unsigned failures, double chance);

/// The wait that a `Retry-After` header asks for, as a number or as a date.
std::optional<Seconds> retry_after(std::string_view header,
                                   std::chrono::system_clock::time_point now);

/// The wait until a quota that is used up returns, by a header such as `"api";r=0;t=30`. Earlier
/// drafts of `RateLimit` say `remaining=0, reset=30`.
std::optional<Seconds> rate_limit_reset(std::string_view header);

/// The wait that an answer's headers ask for.
std::optional<Seconds> wait_asked_by(const Response& response,
                                     std::chrono::system_clock::time_point now);

/// Counts the failures of one request, and tells whether it may be tried again.
class Retries {
 public:
  struct Failure {
    bool throttled = false;
    /// Whether the server was busy with our own other requests, which is no fault of this one.
    bool crowded_out = false;
  };

  explicit Retries(const RemoteOptions& options);

  /// Returns false if that was the last attempt.
  bool note(Failure failure, base::Clock::time_point now);
  unsigned failures() const noexcept { return failures_; }

 private:
  unsigned attempts_;
  bool patient_;
  unsigned failures_ = 0;
  unsigned excused_ = 0;  // Of those failures.
  std::optional<base::Clock::time_point> throttled_since_;
};

}  // namespace headrace::storage::remote
