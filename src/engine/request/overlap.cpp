#include "engine/request/overlap.hpp"

#include <algorithm>
#include <map>

#include "base/failure.hpp"
#include "engine/arrays/array_checks.hpp"
#include "engine/request/sort.hpp"

namespace headrace::engine {
namespace {

[[noreturn]] void refuse_pair(const Request& request, std::uint32_t first, std::uint32_t second,
                              const char* where) {
  base::fail("cannot both {} and {}: pieces {} and {} overlap in {}, and have no order",
             request.describe(request.pieces[first]), request.describe(request.pieces[second]),
             first, second, where);
}

void refuse_overlap(const Request& request, base::LargeVector<Use>& uses, const char* where) {
  if (const auto both = find_overlap(uses)) refuse_pair(request, both->first, both->second, where);
}

/// The first entry of each array whose pieces do not tell which memory they use.
std::vector<const Entry*> boxed_arrays(const Request& request) {
  std::vector<const Entry*> firsts;
  const Entry* first = nullptr;
  for (const Entry& entry : request.entries) {
    if (first == nullptr || entry.array != first->array) first = &entry;
    if (entry.pattern && (firsts.empty() || firsts.back() != first)) firsts.push_back(first);
  }
  return firsts;
}

/// Destinations may lie in each other's gaps. Throws if they do share a byte, and otherwise gives
/// the uses, which ascend, with those of the destinations joined.
base::LargeVector<Use> clear_interleaved(const Request& request,
                                         std::span<const Entry* const> arrays,
                                         const base::LargeVector<Use>& uses) {
  std::map<std::uint64_t, const Footprint*> by_piece;
  for (const Entry* entry : arrays) by_piece[entry->first] = entry->array.get();
  std::vector<Footprint> destinations;
  std::vector<std::uint32_t> pieces;
  base::LargeVector<Use> joined;
  std::optional<std::size_t> last_change;
  for (const Use& use : uses) {
    if (use.changes) {
      const auto array = by_piece.find(use.piece);
      destinations.push_back(array != by_piece.end() ? *array->second
                                                     : Footprint{use.start, use.end - use.start});
      pieces.push_back(use.piece);
      if (last_change && use.start < joined[*last_change].end) {
        joined[*last_change].end = std::max(joined[*last_change].end, use.end);
        continue;
      }
      last_change = joined.size();
    }
    joined.push_back(use);
  }
  if (const auto both = find_overlap(std::span<const Footprint>(destinations))) {
    refuse_pair(request, pieces[both->first], pieces[both->second], "memory");
  }
  return joined;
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
  const auto fills = [](const Entry& entry) { return entry.direction == Direction::read; };
  if (request.pieces.size() < 2 || std::ranges::none_of(request.entries, fills)) return;
  base::LargeVector<Use> uses;
  uses.reserve(request.pieces.size());
  const std::vector<const Entry*> arrays = boxed_arrays(request);
  auto next_array = arrays.begin();
  const Footprint* latest = nullptr;
  for (const Entry& entry : request.entries) {
    if (next_array != arrays.end() && entry.array == (*next_array)->array) {
      latest = (*next_array++)->array.get();
      const auto [start, end] = bounds_of(*latest);
      uses.push_back({start, end, static_cast<std::uint32_t>(entry.first),
                      entry.direction == Direction::read});
    } else if (latest == nullptr || entry.array.get() != latest) {
      collect(request, entry, &Piece::address, Direction::read, uses);
    }
  }
  if (!arrays.empty() && find_overlap(uses)) uses = clear_interleaved(request, arrays, uses);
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
