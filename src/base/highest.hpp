#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace headrace::base {

/// The highest of many values, of which few differ. Its owner provides the lock.
class Highest {
 public:
  void add(std::uint64_t value, std::size_t count = 1) {
    const auto found = find(value);
    if (found != counts_.end() && found->first == value) {
      found->second += count;
    } else if (count != 0) {
      counts_.emplace(found, value, count);
    }
  }

  void remove(std::uint64_t value) noexcept {
    const auto found = find(value);
    if (--found->second == 0) counts_.erase(found);
  }

  /// 0 if there is none.
  std::uint64_t value() const noexcept { return counts_.empty() ? 0 : counts_.back().first; }

 private:
  using Counts = std::vector<std::pair<std::uint64_t, std::size_t>>;

  Counts::iterator find(std::uint64_t value) noexcept {
    return std::ranges::lower_bound(counts_, value, {}, &Counts::value_type::first);
  }

  Counts counts_;  // Ascending.
};

}  // namespace headrace::base
