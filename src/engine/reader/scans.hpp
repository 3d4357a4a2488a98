#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

namespace headrace::engine {

/// Follows the latest few ascending series of reads, as readers of columns and chunks take turns at
/// several.
class Scans {
 public:
  /// Notes a read of [start, end), and returns the bytes that its scan had read before it. A scan
  /// may skip up to `gap` bytes.
  std::uint64_t note(std::uint64_t start, std::uint64_t end, std::uint64_t gap) {
    auto* scan = std::ranges::find_if(scans_, [&](const Scan& each) {
      return start >= each.last_start && start <= each.end + gap;
    });
    if (scan == scans_.end()) *--scan = {.end = start};
    const std::uint64_t before = scan->bytes;
    const std::uint64_t reach = std::max(end, scan->end);
    *scan = {start, reach, before + reach - std::max(start, scan->end)};
    std::rotate(scans_.begin(), scan, scan + 1);
    return before;
  }

 private:
  struct Scan {
    std::uint64_t last_start = 0;
    std::uint64_t end = 0;
    std::uint64_t bytes = 0;
  };

  std::array<Scan, 4> scans_ = {};  // The latest first.
};

}  // namespace headrace::engine
