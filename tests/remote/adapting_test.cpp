// The window, the count of attempts and the cookie jar, with no server and a clock of the test's.

#include "storage/remote/cookies.hpp"
#include "storage/remote/retry.hpp"
#include "storage/remote/window.hpp"
#include "support/testing.hpp"

namespace headrace::test {
namespace {

using namespace std::chrono_literals;

/// Keeps a window full for that long, with slow answers. Speeds are in bytes a second.
std::size_t size_after(std::chrono::seconds duration, double connection_speed, double link_speed) {
  storage::remote::Window window;
  window.note_latency(30ms);
  double moved = 0;
  std::size_t settled = window.size();
  const auto start = base::Clock::now();
  for (auto now = start; now < start + duration; now += 10ms) {
    const std::size_t size = window.size();
    moved += std::min(static_cast<double>(size) * connection_speed, link_speed) / 100;
    window.review(now, {size, size, 512, static_cast<std::uint64_t>(moved)});
    if (window.size() < size || window.size() == 512) settled = window.size();
  }
  return settled;
}

TEST(Adapting, AWindowGrowsWhileTheThroughputDoes) {
  EXPECT_EQ(size_after(100s, 1e8, 1e6), storage::remote::Window::first_size);
  EXPECT_EQ(size_after(100s, 1e5, 6.4e6), 64U);
  EXPECT_EQ(size_after(10s, 1e5, 1e9), 512U);
}

TEST(Adapting, PromptAnswersWidenItAtOnceButNotRightAfterAFall) {
  storage::remote::Window window;
  window.note_latency(30ms);
  auto now = base::Clock::now();
  const auto round_trip = [&](base::Clock::duration taken) {
    const std::size_t size = window.size();
    for (std::size_t i = 0; i < size; ++i)
      window.note_progress(now, kMiB, taken, {size, size, 512});
    return window.size();
  };
  EXPECT_EQ(round_trip(5s), 32U);
  EXPECT_EQ(round_trip(400ms), 128U);
  EXPECT_EQ(round_trip(40ms), 512U);
  window.fall(now, 8);
  EXPECT_EQ(round_trip(40ms), 8U);
  now += 1s;
  EXPECT_EQ(round_trip(40ms), 9U);
  for (int i = 0; i < 5; ++i) round_trip(40ms);
  EXPECT_EQ(window.size(), 512U);
  EXPECT_FALSE(window.wary());
}

TEST(Adapting, VeryFastAnswersWidenItFurtherOnceManyConnectionsAreServed) {
  const auto size_with = [](std::size_t served) {
    storage::remote::Window window;
    window.note_latency(30ms);
    for (std::size_t i = 0; i < served; ++i) {
      window.note_progress(base::Clock::now(), kMiB, 40ms, {32, served, 512});
    }
    return window.size();
  };
  EXPECT_EQ(size_with(8), 32U);
  EXPECT_EQ(size_with(32), 256U);
}

TEST(Adapting, ThrottlingIsBorneForAMinuteUnlessAttemptsAreGiven) {
  const auto failures = [](const RemoteOptions& options, bool throttled) {
    storage::remote::Retries retries(options);
    for (auto now = base::Clock::now(); retries.note({throttled}, now);) now += 1s;
    return retries.failures();
  };
  EXPECT_EQ(failures({}, true), 61U);
  EXPECT_EQ(failures({}, false), 5U);
  EXPECT_EQ(failures({.attempts = 3}, true), 3U);
}

TEST(Adapting, OnlyAQuotaThatIsUsedUpIsWaitedFor) {
  using storage::remote::rate_limit_reset;
  EXPECT_EQ(rate_limit_reset(R"("hour";r=5;t=900, "burst";r=0;t=7)"), 7s);
  EXPECT_EQ(rate_limit_reset("limit=10, remaining=0, reset=30"), 30s);
  EXPECT_FALSE(rate_limit_reset(R"("api";r=1;t=7)"));
  EXPECT_FALSE(rate_limit_reset(R"("api";r=0;t=soon)"));
}

TEST(Adapting, ACookieForADomainGoesToItsHostsAtTheSameSchemeAndPort) {
  using storage::remote::Url;
  storage::remote::CookieJar jar;
  const Url from = Url::parse("https://login.site.test/a/b").value();
  for (const char* header : {"wide=1; Domain=.Site.test; Path=/", "own=2", "top=3; Domain=test"}) {
    jar.take(from, header);
  }
  const auto sent_to = [&](const char* url) {
    storage::remote::Message message = {.url = Url::parse(url).value()};
    jar.add_to(message);
    return message.headers.empty() ? "" : message.headers.front().second;
  };
  EXPECT_EQ(sent_to("https://login.site.test/a/c"), "wide=1; own=2");
  EXPECT_EQ(sent_to("https://login.site.test/ab"), "wide=1");
  EXPECT_EQ(sent_to("https://data.site.test/a/c"), "wide=1");
  for (const char* url : {"http://site.test/", "https://site.test:8/", "https://mysite.test/"}) {
    EXPECT_EQ(sent_to(url), "") << url;
  }
}

}  // namespace
}  // namespace headrace::test
