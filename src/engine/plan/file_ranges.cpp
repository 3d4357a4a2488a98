#include "engine/plan/file_ranges.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <utility>
#include <vector>

#include "engine/workers/parallel_loop.hpp"
#include "headrace/error.hpp"
#include "storage/extras.hpp"

namespace headrace::engine {
namespace {

/// Calls `visit(offset, size)` for each range of a run, after joining the pieces that touch.
template <class Visit>
void for_each_range(const Run& run, Visit visit) {
  std::uint64_t start = run.pieces.front().offset;
  std::uint64_t end = start;
  for (const Piece& piece : run.pieces) {
    if (piece.offset > end) {
      visit(start, end - start);
      start = piece.offset;
    }
    end = std::max(end, piece.offset + piece.size);
  }
  visit(start, end - start);
}

}  // namespace

storage::Choice choose_for_run(storage::Backend& file, const Run& run, storage::Pattern pattern) {
  for_each_range(run, [&](std::uint64_t, std::uint64_t size) {
    pattern.bytes += size;
    ++pattern.ranges;
  });
  std::array<std::uint64_t, storage::most_samples> samples = {};
  const std::size_t count =
      std::clamp<std::uint64_t>(pattern.bytes / MiB + pattern.ranges, 4, samples.size());
  std::size_t taken = 0;
  std::uint64_t passed = 0;
  std::uint64_t next = storage::sample_position(0, count, pattern.bytes);
  for_each_range(run, [&](std::uint64_t offset, std::uint64_t size) {
    while (taken < count && next < passed + size) {
      samples[taken] = offset + (next - passed);
      next = storage::sample_position(++taken, count, pattern.bytes);
    }
    passed += size;
  });
  pattern.samples = std::span(samples).first(count);
  return file.choose(pattern);
}

void reserve_room(std::span<const Run> runs,
                  std::span<const std::shared_ptr<storage::Backend>> files,
                  const Resources& resources) {
  struct LargeWrites {
    storage::Reservable* file = nullptr;
    std::vector<storage::Bounds> ranges;
    std::size_t taken = 0;
  };
  std::map<storage::Identity, LargeWrites> by_file;
  for (const Run& run : runs) {
    // Buffered writes take turns at the file's lock whatever is reserved.
    if (run.direction == Direction::read || run.choice.route == Route::buffered) continue;
    if (run.choice.bottleneck == storage::Bottleneck::order) continue;  // It would be a jump.
    auto* const file = files[run.target]->as<storage::Reservable>();
    if (file == nullptr) continue;
    for_each_range(run, [&](std::uint64_t offset, std::uint64_t size) {
      if (size < least_reserved) return;
      LargeWrites& writes = by_file[files[run.target]->identity()];
      writes.file = file;
      writes.ranges.push_back({offset, offset + size});
    });
  }
  if (by_file.empty()) return;
  std::vector<LargeWrites> all;
  all.reserve(by_file.size());
  for (auto& [identity, writes] : by_file) all.push_back(std::move(writes));
  try {
    for_each_in_parallel(all.size(), resources, [&](std::size_t index) {
      auto& [file, ranges, taken] = all[index];
      for (; taken < ranges.size(); ++taken)
        file->reserve(ranges[taken], storage::Reserving::take_blocks);
    });
    for_each_in_parallel(all.size(), resources, [&](std::size_t index) {
      for (const auto range : all[index].ranges)
        all[index].file->reserve(range, storage::Reserving::extend);
    });
  } catch (const IoError&) {
    for (const auto& [file, ranges, taken] : all) {
      for (const auto range : std::span(ranges).first(taken))
        file->reserve(range, storage::Reserving::give_back);
    }
    throw;
  }
}

}  // namespace headrace::engine
