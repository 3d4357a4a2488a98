#pragma once

#include "cuda/lane.hpp"
#include "engine/plan/slot_packer.hpp"
#include "engine/stages/slot_copy.hpp"
#include "engine/transfer/job.hpp"

namespace headrace::engine {

/// A copy between staging memory and one GPU, of pieces that no plan has packed ahead of time.
class PackedCopy : public SlotPacker {
 public:
  PackedCopy(Direction direction, std::uint32_t place)
      : SlotPacker(direction, place, Way::staged) {}

  void queue(const Job& job, const SlotView& staged, cuda::LaneLease& lane) const {
    if (staged.device == 0) job.outcome().explain(unpinned_reason);
    const SlotCopy copy(task_, staged, job.context_of(task_));
    copy.write_table();
    copy.queue(lane.stream());
  }

  /// Waits for the copies that have been queued on `lane`, of that many bytes in all.
  static void await(cuda::LaneLease& lane, std::uint64_t bytes) {
    // More takes too long to spin for, while the connections want every core.
    constexpr std::uint64_t most_spun_for = 512 * KiB;
    if (bytes > most_spun_for) {
      lane.mark(0);
      lane.wait_for(0);
    }
    lane.drain();
  }
};

}  // namespace headrace::engine
