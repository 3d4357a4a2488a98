#include "storage/remote/retry.hpp"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.hpp"
#include "storage/remote/curl.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::array usual_statuses = {408, 429, 500, 502, 503, 504};
constexpr Seconds first_backoff{0.1};
constexpr Seconds longest_backoff{10};
constexpr unsigned usual_attempts = 5;
constexpr unsigned most_excused = 100;

}  // namespace

bool is_retried(int status, const RemoteOptions& options) {
  const auto statuses =
      options.retry_statuses ? std::span<const int>(*options.retry_statuses) : usual_statuses;
  return std::find(statuses.begin(), statuses.end(), status) != statuses.end();
}

Seconds backoff(unsigned failures, double chance) {
  return std::min(first_backoff * std::exp2(failures - 1), longest_backoff) * (1 + chance) / 2;
}

std::optional<Seconds> retry_after(std::string_view header,
                                   std::chrono::system_clock::time_point now) {
  if (header.empty()) return {};
  if (const auto seconds = whole_number(header)) return Seconds(*seconds);
  const time_t date = curl().getdate(std::string(header).c_str(), nullptr);
  if (date < 0) return {};
  return std::max(Seconds(date) - Seconds(now.time_since_epoch()), Seconds(0));
}

std::optional<Seconds> rate_limit_reset(std::string_view header) {
  std::optional<Seconds> longest;
  std::optional<std::uint64_t> remaining;
  std::optional<std::uint64_t> reset;
  const auto end_quota = [&] {
    if (reset && remaining.value_or(0) == 0) longest = std::max(longest, {Seconds(*reset)});
    remaining = reset = std::nullopt;
  };
  while (!header.empty()) {
    const std::string_view item = header.substr(0, header.find_first_of(",;"));
    header.remove_prefix(std::min(header.size(), item.size() + 1));
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos) {  // The name of the next quota.
      end_quota();
      continue;
    }
    const std::string name = base::normalised(item.substr(0, equals));
    const auto value = whole_number(base::normalised(item.substr(equals + 1)));
    if (name == "r" || name == "remaining") remaining = value;
    if (name == "t" || name == "reset") reset = value;
  }
  end_quota();
  return longest;
}

std::optional<Seconds> wait_asked_by(const Response& response,
                                     std::chrono::system_clock::time_point now) {
  std::optional<Seconds> longest = retry_after(response.header("retry-after"), now);
  // It takes precedence. The others come with any answer, and explain only a refusal to serve.
  if (longest || !is_throttling(response.status)) return longest;
  for (const auto& [name, value] : response.headers) {
    if (name == "ratelimit") longest = std::max(longest, rate_limit_reset(value));
  }
  return longest;
}

Retries::Retries(const RemoteOptions& options)
    : attempts_(options.attempts.value_or(usual_attempts)), patient_(!options.attempts) {}

bool Retries::note(Failure failure, base::Clock::time_point now) {
  ++failures_;
  if (failure.throttled && (!throttled_since_ || failure.crowded_out)) throttled_since_ = now;
  const bool within_patience =
      patient_ && failure.throttled && now - throttled_since_.value_or(now) < throttling_patience;
  if (failure.crowded_out && attempts_ > 1 && excused_ < most_excused) ++excused_;
  return within_patience || failures_ < attempts_ + excused_;
}

}  // namespace headrace::storage::remote
