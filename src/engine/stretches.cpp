#include "engine/stretches.hpp"

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

#include "headrace/error.hpp"
#include "storage/extras.hpp"

namespace headrace::engine {
namespace {

// A shorter write has too few tasks side by side to repay the two system calls.
constexpr std::uint64_t least_reserved = MiB;

/// Calls `visit(offset, size)` for each range of a run, after joining the pieces that touch.
template <class Visit>
void for_each_stretch(const Run& run, Visit visit) {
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
  for_each_stretch(run, [&](std::uint64_t, std::uint64_t size) {
    pattern.bytes += size;
    ++pattern.stretches;
  });
  std::array<std::uint64_t, storage::most_samples> samples = {};
  const std::size_t count =
      std::clamp<std::uint64_t>(pattern.bytes / MiB + pattern.stretches, 4, samples.size());
  std::size_t taken = 0;
  std::uint64_t passed = 0;
  for_each_stretch(run, [&](std::uint64_t offset, std::uint64_t size) {
    for (; taken < count; ++taken) {
      const std::uint64_t position = storage::sample_position(taken, count, pattern.bytes);
      if (position >= passed + size) break;
      samples[taken] = offset + (position - passed);
    }
    passed += size;
  });
  pattern.samples = std::span(samples).first(count);
  return file.choose(pattern);
}

void reserve_room(std::span<const Run> runs,
                  std::span<const std::shared_ptr<storage::Backend>> files) {
  std::vector<std::pair<storage::Reservable*, storage::Bounds>> large;
  for (const Run& run : runs) {
    // Buffered writes take turns at the file's lock whatever is reserved.
    if (run.direction == Direction::read || run.choice.route == Route::buffered) continue;
    if (run.choice.bottleneck == storage::Bottleneck::order) continue;  // It would be a jump.
    auto* const file = files[run.target]->as<storage::Reservable>();
    if (file == nullptr) continue;
    for_each_stretch(run, [&](std::uint64_t offset, std::uint64_t size) {
      if (size >= least_reserved) large.push_back({file, {offset, offset + size}});
    });
  }
  std::size_t taken = 0;
  try {
    for (const auto& [file, range] : large) {
      file->reserve(range, storage::Reserving::take_blocks);
      ++taken;
    }
    for (const auto& [file, range] : large) file->reserve(range, storage::Reserving::extend);
  } catch (const IoError&) {
    for (const auto& [file, range] : std::span(large).first(taken)) {
      file->reserve(range, storage::Reserving::give_back);
    }
    throw;
  }
}

}  // namespace headrace::engine
