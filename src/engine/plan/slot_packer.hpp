#pragma once

#include <algorithm>

#include "engine/plan/planner.hpp"

namespace headrace::engine {

/// Gives pieces of memory their places in a task's slot, as segments.
class SlotPacker {
 public:
  /// The scatter kernel is fastest between addresses that are equal modulo this.
  static constexpr std::uint64_t kernel_word = sizeof(cuda::Word16);

  SlotPacker(Direction direction, std::uint32_t place, Way way)
      : task_{.direction = direction, .place = place, .way = way} {}
  const Task& task() const noexcept { return task_; }

  /// For bytes that have no layout to keep in the slot. Packs as much of the piece as leaves room
  /// for the kernel's table, which may be nothing.
  Segment pack(const Piece& piece, std::uint64_t capacity) {
    const std::size_t count = task_.segments.size();
    const bool adjoins = continues(piece, task_.filled) || piece.size >= capacity;
    const std::uint64_t at = adjoins ? task_.filled : free_place(piece.address);
    const std::uint64_t used = at + (count > 1 ? (count + 1) * segment_cost : 0);
    const auto size =
        static_cast<std::uint32_t>(std::min(piece.size, capacity - std::min(used, capacity)));
    if (size == 0) return {};
    put(piece, at, size);
    task_.filled = static_cast<std::uint32_t>(at + size);
    task_.payload += size;
    return {piece.address, static_cast<std::uint32_t>(at), size};
  }

 protected:
  /// The first place behind all others that suits the kernel.
  std::uint64_t free_place(std::uint64_t address) const {
    return base::align_up(task_.filled, kernel_word) + address % kernel_word;
  }

  /// Whether a piece at that place would only lengthen the last segment.
  bool continues(const Piece& piece, std::uint64_t at) const {
    if (task_.segments.empty() || last_entry_ != piece.entry) return false;
    const Segment& last = task_.segments.back();
    return last.at + last.size == at && last.address + last.size == piece.address;
  }

  void put(const Piece& piece, std::uint64_t at, std::uint32_t size) {
    if (continues(piece, at)) {
      task_.segments.back().size += size;
    } else {
      task_.segments.push_back({piece.address, static_cast<std::uint32_t>(at), size});
    }
    last_entry_ = piece.entry;
  }

  Task task_;
  std::uint32_t last_entry_ = 0;
};

}  // namespace headrace::engine
