#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/wait.hpp"

namespace headrace::storage::remote {

/// How many requests one origin may have in flight. It does no I/O and reads no clock.
///
/// It widens in two ways. A prompt answer shows that neither link nor server is full, and makes
/// room for three more, or for eight times as many if it is very fast. So a fast origin is at its
/// widest in two round trips. Where answers are slow, only an experiment tells a full link from a
/// limit on each connection: a wider window is tried, and kept if the throughput has risen.
///
/// It falls to what the origin was serving when that failed. It is then wary: it rests, and leaves
/// that limit by small steps at first.
class Window {
 public:
  using Time = base::Clock::time_point;
  using Duration = base::Clock::duration;

  /// What an origin is doing.
  struct Load {
    std::size_t in_flight = 0;
    std::size_t served = 0;   ///< Open connections on which it has answered.
    std::size_t ceiling = 0;  ///< The most that the process allows.
    std::uint64_t moved = 0;  ///< Bytes, ever.
  };

  /// Few enough for a link of 1 MB/s.
  static constexpr std::size_t first_size = 32;
  /// An origin that serves so many connections at once is not one of those that allow a few.
  static constexpr std::size_t many = 20;
  /// Hardly any server allows fewer connections.
  static constexpr std::size_t narrowest_trusted = 4;

  std::size_t size() const noexcept { return size_; }
  bool wary() const noexcept { return limit_ != 0; }
  /// Where it has fallen to, if it is wary.
  std::size_t limit() const noexcept { return limit_; }
  Time last_fall() const noexcept { return last_fall_; }
  /// From a request to the start of its answer, of late.
  Duration latency() const noexcept { return latency_; }
  /// An answer that takes longer to start is overdue.
  Duration patience() const noexcept;
  /// Answers to requests that were sent together start within this of one another.
  Duration spread() const noexcept;

  void note_latency(Duration latency) noexcept;
  /// A request has moved that much in that time. Returns whether it was prompt.
  bool note_progress(Time now, std::uint64_t bytes, Duration taken, const Load& load) noexcept;
  void fall(Time now, std::size_t to) noexcept;
  /// Runs the experiments. To be called every few milliseconds while there are requests.
  void review(Time now, const Load& load) noexcept;

 private:
  struct Sample {
    Time since;
    std::optional<std::uint64_t> moved_before = {};  // Nothing until `since` has come.
  };
  struct Trial {
    std::size_t size_before = 0;
    double rate_before = 0;
  };

  std::size_t step_from(std::size_t size, std::size_t factor) const noexcept;
  void widen(std::size_t to) noexcept;
  void judge(Time now, double rate, const Load& load) noexcept;

  std::size_t size_ = first_size;
  std::size_t limit_ = 0;  // Where it last fell to, until it has left that well behind.
  Duration latency_ = {};
  Duration least_latency_ = {};
  Time last_fall_;
  Time calm_until_;
  Duration calm_ = {};
  Time next_trial_;
  Duration rest_ = {};
  std::optional<Sample> sample_;
  std::optional<Trial> trial_;
};

}  // namespace headrace::storage::remote
