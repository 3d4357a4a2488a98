#include "formats/tensors/guesser.hpp"

#include <algorithm>
#include <string>
#include <unordered_map>

#include "formats/tensors/read_ahead.hpp"

namespace headrace::tensors {
namespace {

// So that a caller who wants only a few tensors has nothing else read, even if they are neighbours.
constexpr std::size_t least_right = 4;
// How many tensors it looks ahead, which bounds the cost of a guess.
constexpr std::size_t horizon = 1024;

std::string without_digits(std::string name) {
  std::erase_if(name, [](char each) { return each >= '0' && each <= '9'; });
  return name;
}

}  // namespace

Guesser::Guesser(const Catalog& catalog, std::vector<const Entry*> order)
    : first_entry_(catalog.entries().data()),
      order_(std::move(order)),
      rank_of_entry_(order_.size()) {
  std::unordered_map<std::string, std::size_t> by_name;
  for (std::size_t rank = 0; rank < order_.size(); ++rank) {
    rank_of_entry_[static_cast<std::size_t>(order_[rank] - first_entry_)] = rank;
    const auto [found, is_new] =
        by_name.emplace(without_digits(order_[rank]->name), by_name.size());
    if (is_new) families_.emplace_back();
    std::vector<std::size_t>& ranks = families_[found->second].ranks;
    members_.push_back({found->second, ranks.size()});
    ranks.push_back(rank);
  }
}

void Guesser::note_taken(const Entry& entry) {
  const std::size_t rank = rank_of_entry_[static_cast<std::size_t>(&entry - first_entry_)];
  if (rank + 1 == frontier_) return;
  const bool is_late = rank < frontier_ && members_[rank].taken_in != loop_ &&
                       frontier_ - rank <= ReadAhead::disorder;
  if (loop_ == 0 || (rank < frontier_ && !is_late)) {
    ++loop_;
    start_ = frontier_ = rank;
    right_ = right_bytes_ = 0;
  } else if (!is_late) {
    const bool was_right = is_among_next(rank);
    right_ = was_right ? right_ + 1 : 0;
    right_bytes_ = was_right ? right_bytes_ + entry.nbytes : 0;
  }
  members_[rank].taken_in = loop_;
  advance_family(rank);
  frontier_ = std::max(frontier_, rank + 1);
}

std::uint64_t Guesser::credit() const noexcept { return right_ < least_right ? 0 : right_bytes_; }

std::vector<const Entry*> Guesser::guess(std::uint64_t nbytes) const {
  std::vector<const Entry*> next;
  for (std::size_t rank = frontier_; rank < std::min(order_.size(), frontier_ + horizon); ++rank) {
    if (!is_due(rank)) continue;
    if (order_[rank]->nbytes > nbytes) break;
    nbytes -= order_[rank]->nbytes;
    next.push_back(order_[rank]);
  }
  return next;
}

Guesser::Course Guesser::course_of(const Family& family) const {
  if (family.taken_in == loop_) return family.course;
  const auto first = std::ranges::lower_bound(family.ranks, start_);
  return {.next = static_cast<std::size_t>(first - family.ranks.begin())};
}

/// For a rank from the frontier on.
bool Guesser::is_due(std::size_t rank) const {
  const Member& member = members_[rank];
  const Family& family = families_[member.family];
  const Course course = course_of(family);
  return course.is_steady && member.number >= course.next &&
         (member.number - course.next) % course.step == 0 && family.ranks[course.next] >= frontier_;
}

bool Guesser::is_among_next(std::size_t rank) const {
  if (rank >= frontier_ + horizon || !is_due(rank)) return false;
  std::size_t passed = 0;
  for (std::size_t each = frontier_; each < rank; ++each) passed += is_due(each) ? 1U : 0U;
  return passed < ReadAhead::disorder;
}

void Guesser::advance_family(std::size_t rank) {
  const std::size_t number = members_[rank].number;
  Family& family = families_[members_[rank].family];
  if (family.taken_in != loop_) {
    // Where the first was left out, the next one will show the step.
    family.course = {number + 1, 1, number <= course_of(family).next};
    family.taken_in = loop_;
  } else if (number < family.last) {
    // The gap was a slower thread's.
    family.course = {.next = family.last + 1};
    return;
  } else {
    const std::size_t step = number - family.last;
    family.course = {number + step, step, step == family.course.step};
  }
  family.last = number;
}

}  // namespace headrace::tensors
