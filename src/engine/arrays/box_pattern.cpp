#include "engine/arrays/box_pattern.hpp"

namespace headrace::engine {
namespace {

/// Pieces at equal distances become a further axis, so that a transposition sees whole tiles.
bool join_boxes(cuda::Box& last, const cuda::Box& next, std::uint64_t next_size) {
  const unsigned steps = next.rank - 1;
  if (last.axes[steps].length != next.axes[steps].length) return false;
  const auto distance = static_cast<std::int64_t>(next.address - last.address);
  if (last.rank == next.rank) {
    if (next.at < last.at + next_size) return false;
    last.axes[last.rank++] = {.length = 2, .slot_stride = next.at - last.at, .stride = distance};
    return true;
  }
  cuda::Axis& pieces = last.axes[next.rank];
  const bool follows = next.at == last.at + (std::uint64_t{pieces.length} * pieces.slot_stride) &&
                       distance == pieces.length * pieces.stride;
  if (follows) ++pieces.length;
  return follows;
}

}  // namespace

std::size_t BoxPattern::append(std::vector<cuda::Box>& all, std::uint64_t address, std::uint32_t at,
                               std::uint64_t steps, bool may_join) const {
  for (cuda::Box box : boxes) {
    box.address += address;
    box.at += at;
    box.axes[box.rank - 1].length = static_cast<std::uint32_t>(steps);
    if (may_join && boxes.size() == 1 && join_boxes(all.back(), box, size_of(steps))) return 0;
    all.push_back(box);
  }
  return boxes.size();
}

}  // namespace headrace::engine
