#include "engine/remote/cargo.hpp"

#include "engine/stages/slot_copy.hpp"

namespace headrace::engine {

Cargo::Cargo(Direction direction, std::uint32_t place, std::uint64_t capacity)
    : task_{.direction = direction, .place = place, .way = Way::staged}, capacity_(capacity) {}

Segment Cargo::add(const Piece& piece) {
  constexpr std::uint64_t word = sizeof(cuda::Word16);
  auto& segments = task_.segments;
  const bool continues = !segments.empty() && last_entry_ == piece.entry &&
                         segments.back().address + segments.back().size == piece.address;
  // The scatter kernel is fastest between addresses that are equal modulo its word.
  const std::uint64_t at = continues || piece.size >= capacity_
                               ? task_.filled
                               : base::align_up(task_.filled, word) + piece.address % word;
  const std::uint64_t used = at + (segments.size() > 1 ? (segments.size() + 1) * segment_cost : 0);
  const Segment segment = {
      piece.address, static_cast<std::uint32_t>(at),
      static_cast<std::uint32_t>(std::min(piece.size, capacity_ - std::min(used, capacity_)))};
  if (segment.size == 0) return segment;
  if (continues) {
    segments.back().size += segment.size;
  } else {
    segments.push_back(segment);
  }
  task_.filled = segment.at + segment.size;
  task_.payload += segment.size;
  last_entry_ = piece.entry;
  return segment;
}

void Cargo::queue(const Job& job, const SlotView& staged, cuda::LaneLease& lane) const {
  if (staged.device == 0) job.outcome().explain(unpinned_reason);
  const SlotCopy copy(task_, staged, job.context_of(task_));
  copy.write_table();
  copy.queue(lane.stream());
}

void await_cargo(cuda::LaneLease& lane, std::uint64_t bytes) {
  // More takes too long to spin for, while the connections want every core.
  constexpr std::uint64_t most_spun_for = 512 * KiB;
  if (bytes > most_spun_for) {
    lane.mark(0);
    lane.wait_for(0);
  }
  lane.drain();
}

}  // namespace headrace::engine
