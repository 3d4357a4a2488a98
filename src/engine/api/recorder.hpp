#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "base/fork.hpp"
#include "headrace/report.hpp"

namespace headrace::detail {

inline cufile::Path combined(std::optional<cufile::Path> so_far, cufile::Path another) {
  return so_far.value_or(another) == another ? another : cufile::Path::unknown;
}

/// The sum that a Recording shows.
class Recorder {
 public:
  Recorder() = default;
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;
  ~Recorder() { sum_.destroy(); }

  /// Those that count what this thread submits now.
  static std::vector<std::shared_ptr<Recorder>> active();

  void add(const Report& report);
  Report sum();

  std::atomic<bool> stopped = false;

 private:
  struct Sum {
    std::mutex mutex;
    Report report;
  };
  base::PerProcess<Sum> sum_;
};

}  // namespace headrace::detail
