#pragma once

#include <cstdint>
#include <vector>

#include "engine/file_order/range_tree.hpp"

namespace headrace::engine {

/// The ranges that unfinished transfers read, or write, in one file. A transfer's ranges are sorted
/// and indexed only once a search needs them, so one that has no rival costs next to nothing.
class RangeSet {
 public:
  /// What one transfer reads, or writes, in one file. It stays at one address while in a set.
  class Member {
   public:
    Position* owner = nullptr;
    std::uint64_t serial = 0;

    /// Before anything else.
    void add(storage::Bounds range);
    /// Ascending, and joined where they touch.
    const std::vector<storage::Bounds>& sorted();

   private:
    friend RangeSet;

    std::vector<storage::Bounds> ranges_;
    bool is_sorted_ = true;
    bool is_indexed_ = false;
    Member* previous_ = nullptr;  // Among those that are not.
    Member* next_ = nullptr;
  };

  /// Whether it holds anything but `member`, which need not be in it.
  bool has_others_than(const Member& member) const noexcept {
    return size_ > (first_ == &member ? 1U : 0U);
  }
  void add(Member& member) noexcept;
  void remove(Member& member) noexcept;
  /// With the ranges of every member, except perhaps the one with the serial number `searcher`.
  const RangeTree& tree(std::uint64_t searcher);

 private:
  void unlink(Member& member) noexcept;

  RangeTree tree_;
  // Those not in the tree, in the order in which they were added.
  Member* first_ = nullptr;
  Member* last_ = nullptr;
  std::size_t size_ = 0;
};

}  // namespace headrace::engine
