#include "engine/overlap.hpp"

#include <map>

#include "base/failure.hpp"
#include "engine/sort.hpp"

namespace headrace::engine {
namespace {

void refuse_overlap(const Request& request, base::LargeVector<Use>& uses, const char* where) {
  const auto overlap = find_overlap(uses);
  if (!overlap) return;
  const auto [first, second] = *overlap;
  base::fail("cannot both {} and {}: pieces {} and {} overlap in {}, and have no order",
             request.describe(request.pieces[first]), request.describe(request.pieces[second]),
             first, second, where);
}

void collect(const Request& request, const Entry& entry, std::uint64_t Piece::* start,
             Direction changing, base::LargeVector<Use>& uses) {
  auto index = static_cast<std::uint32_t>(entry.first);
  for (const Piece& piece : request.pieces_of(entry)) {
    if (piece.size != 0) {
      uses.push_back({piece.*start, piece.*start + piece.size, index, entry.direction == changing});
    }
    ++index;
  }
}

}  // namespace

std::optional<std::pair<std::uint32_t, std::uint32_t>> find_overlap(base::LargeVector<Use>& uses) {
  sort_by(uses, [](const Use& use) { return use.start; });
  Use furthest = {};
  Use furthest_change = {};
  for (const Use& use : uses) {
    const Use& rival = use.changes ? furthest : furthest_change;
    if (use.start < rival.end) return std::pair(rival.piece, use.piece);
    if (use.end > furthest.end) furthest = use;
    if (use.changes && use.end > furthest_change.end) furthest_change = use;
  }
  return std::nullopt;
}

void refuse_overlap_in_memory(const Request& request) {
  if (request.pieces.size() < 2) return;
  base::LargeVector<Use> uses;
  uses.reserve(request.pieces.size());
  for (const Entry& entry : request.entries) {
    collect(request, entry, &Piece::address, Direction::read, uses);
  }
  refuse_overlap(request, uses, "memory");
}

void refuse_overlap_in_files(const Request& request, std::span<const std::uint32_t> file_of) {
  if (request.pieces.size() < 2 || !request.writes()) return;
  std::map<std::uint32_t, base::LargeVector<Use>> files;
  for (const Entry& entry : request.entries) {
    if (file_of.empty() && entry.from_end) continue;
    collect(request, entry, &Piece::offset, Direction::write,
            files[file_of.empty() ? entry.target : file_of[entry.target]]);
  }
  for (auto& [file, uses] : files) refuse_overlap(request, uses, "the file");
}

}  // namespace headrace::engine
