#pragma once

#include <cstdint>
#include <memory>
#include <random>

#include "storage/backend.hpp"

namespace headrace::engine {

class Position;

/// Ranges of one file, each of a transfer with a serial number. Finds a range that overlaps another
/// without looking at those that do not. It is a treap, ordered by start and then by serial number.
class RangeTree {
 public:
  struct Found {
    Position* owner = nullptr;
    std::uint64_t serial = 0;
  };

  RangeTree();
  RangeTree(const RangeTree&) = delete;
  RangeTree& operator=(const RangeTree&) = delete;
  ~RangeTree();

  /// Serial numbers start at 1, and the ranges of one do not overlap each other.
  void insert(storage::Bounds range, std::uint64_t serial, Position* owner);
  void erase(storage::Bounds range, std::uint64_t serial) noexcept;

  /// Looks at the ranges that overlap `range` and have a serial number below `before`, and puts the
  /// one with the highest into `best`, unless that has a higher one already.
  void find_latest(storage::Bounds range, std::uint64_t before, Found& best) const noexcept;
  /// The furthest end of those ranges, or `end` if that is further.
  std::uint64_t furthest_end(storage::Bounds range, std::uint64_t before,
                             std::uint64_t end) const noexcept;

 private:
  struct Node;

  std::unique_ptr<Node> root_;
  std::minstd_rand priorities_;  // NOLINT(bugprone-random-generator-seed): they need only scatter
};

}  // namespace headrace::engine
