#include "formats/torch/excerpts.hpp"

#include <algorithm>
#include <utility>

#include "base/bytes.hpp"

namespace headrace::torch {

std::optional<std::string_view> Excerpts::find(std::uint64_t offset, std::uint64_t size) const {
  if (size == 0) return std::string_view();
  const auto next = parts_.upper_bound(offset);
  if (next == parts_.begin()) return {};
  const auto& [start, bytes] = *std::prev(next);
  if (!base::fits(offset - start, size, bytes.size())) return {};
  return std::string_view(bytes).substr(offset - start, size);
}

std::optional<std::string_view> Excerpts::need(std::uint64_t offset, std::uint64_t size,
                                               std::uint64_t more) {
  const auto found = find(offset, size);
  if (!found) wanted_.push_back({offset, std::min(size + more, size_ - offset)});
  return found;
}

std::string_view Excerpts::tail() const {
  if (parts_.empty()) return {};
  const auto& [start, bytes] = *parts_.rbegin();
  return start + bytes.size() == size_ ? bytes : std::string_view();
}

std::vector<Excerpts::Range> Excerpts::take_wanted() {
  std::ranges::sort(wanted_, {}, &Range::offset);
  std::vector<Range> joined;
  for (const Range& range : std::exchange(wanted_, {})) {
    if (joined.empty() || range.offset > joined.back().offset + joined.back().size) {
      joined.push_back(range);
    } else {
      Range& last = joined.back();
      last.size = std::max(last.size, range.offset + range.size - last.offset);
    }
  }
  return joined;
}

void Excerpts::add(std::uint64_t offset, std::string bytes) {
  const auto place = parts_.try_emplace(offset).first;
  if (bytes.size() > place->second.size()) place->second = std::move(bytes);

  const auto touches_next = [&](auto part) {
    const auto next = std::next(part);
    return next != parts_.end() && next->first <= part->first + part->second.size();
  };
  const auto first =
      place != parts_.begin() && touches_next(std::prev(place)) ? std::prev(place) : place;
  while (touches_next(first)) {
    const auto next = std::next(first);
    const std::uint64_t shared = first->first + first->second.size() - next->first;
    if (shared < next->second.size()) first->second.append(next->second, shared);
    parts_.erase(next);
  }
}

}  // namespace headrace::torch
