#include "engine/file_order/range_set.hpp"

#include <algorithm>

#include "engine/request/sort.hpp"

namespace headrace::engine {

void RangeSet::Member::add(storage::Bounds range) {
  if (!ranges_.empty() && range.start == ranges_.back().end) {
    ranges_.back().end = range.end;
    return;
  }
  is_sorted_ = is_sorted_ && (ranges_.empty() || range.start > ranges_.back().end);
  ranges_.push_back(range);
}

const std::vector<storage::Bounds>& RangeSet::Member::sorted() {
  if (is_sorted_) return ranges_;
  sort_by(ranges_, [](const storage::Bounds& range) { return range.start; });
  std::size_t last = 0;
  for (const storage::Bounds range : ranges_) {
    if (range.start > ranges_[last].end) ranges_[++last] = range;
    ranges_[last].end = std::max(ranges_[last].end, range.end);
  }
  ranges_.resize(last + 1);
  is_sorted_ = true;
  return ranges_;
}

void RangeSet::add(Member& member) noexcept {
  member.previous_ = last_;
  member.next_ = nullptr;
  (last_ != nullptr ? last_->next_ : first_) = &member;
  last_ = &member;
  ++size_;
}

void RangeSet::unlink(Member& member) noexcept {
  (member.previous_ != nullptr ? member.previous_->next_ : first_) = member.next_;
  (member.next_ != nullptr ? member.next_->previous_ : last_) = member.previous_;
}

void RangeSet::remove(Member& member) noexcept {
  --size_;
  if (!std::exchange(member.is_indexed_, false)) return unlink(member);
  for (const storage::Bounds range : member.ranges_) tree_.erase(range, member.serial);
}

const RangeTree& RangeSet::tree(std::uint64_t searcher) {
  for (Member* next = first_; next != nullptr;) {
    Member& member = *std::exchange(next, next->next_);
    if (member.serial == searcher) continue;
    const auto& ranges = member.sorted();
    unlink(member);
    member.is_indexed_ = true;
    for (const storage::Bounds range : ranges) tree_.insert(range, member.serial, member.owner);
  }
  return tree_;
}

}  // namespace headrace::engine
