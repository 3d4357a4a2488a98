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

Use use_of(const Request& request, const Piece& piece, std::uint64_t start, bool changes) {
  return {start, start + piece.size, static_cast<std::uint32_t>(&piece - request.pieces.data()),
          changes};
}

/// Whether its span is a table of equal rows, in which no two pieces have the same.
bool takes_distinct_rows(const Request& request, const Entry& entry) {
  // With more rows for each piece, clearing their bits would take as long as a sort.
  constexpr std::uint64_t most_rows_for_a_piece = 512;
  if (entry.count < 2) return true;
  const std::span<const Piece> pieces = request.pieces_of(entry);
  const std::uint64_t row = pieces.front().size;
  if (row == 0 || entry.span.size() / row > most_rows_for_a_piece * pieces.size()) return false;
  const std::uint64_t start = base::address_of(entry.span.data());
  const std::uint64_t shift = (pieces.front().address - start) % row;
  std::vector<bool> taken((entry.span.size() / row) + 1);
  for (const Piece& piece : pieces) {
    const std::uint64_t at = piece.address - start;
    auto is_taken = taken[at / row];
    if (at % row != shift || piece.size > row || is_taken) return false;
    is_taken = true;
  }
  return true;
}

/// Clears pages and gathered rows without a sort. False means that only a sort can tell.
bool is_plainly_apart_in_memory(const Request& request) {
  // With fewer, sorting the spans costs about as much as sorting the pieces.
  constexpr std::size_t least_pieces_in_a_span = 16;
  if (request.pieces.size() < least_pieces_in_a_span * request.entries.size()) return false;
  base::LargeVector<Use> spans;
  for (const Entry& entry : request.entries) {
    if (entry.pattern) return false;
    if (entry.span.size() == 0) continue;
    const std::uint64_t start = base::address_of(entry.span.data());
    spans.push_back({start, start + entry.span.size(), 0, entry.direction == Direction::read});
  }
  return !find_overlap(spans) && std::ranges::all_of(request.entries, [&](const Entry& entry) {
    return entry.direction == Direction::write || takes_distinct_rows(request, entry);
  });
}

/// Whether each piece begins behind the one that was added before it to the same target.
bool ascends_in_each_target(const Request& request) {
  std::vector<std::uint64_t> ends(request.targets.size());
  return std::ranges::all_of(request.pieces, [&](const Piece& piece) {
    return piece.offset >= std::exchange(ends[piece.target], piece.offset + piece.size);
  });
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
  if (is_plainly_apart_in_memory(request)) return;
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
      for (const Piece& piece : request.pieces_of(entry)) {
        if (piece.size != 0) uses.push_back(use_of(request, piece, piece.address, fills(entry)));
      }
    }
  }
  if (!arrays.empty() && find_overlap(uses)) uses = clear_interleaved(request, arrays, uses);
  refuse_overlap(request, uses, "memory");
}

void refuse_overlap_in_files(const Request& request, std::span<const std::uint32_t> file_of) {
  if (request.pieces.size() < 2 || !request.writes()) return;
  if (file_of.empty() && ascends_in_each_target(request)) return;
  std::vector<base::LargeVector<Use>> files(request.targets.size());
  for (const Piece& piece : request.pieces) {
    const Entry& entry = request.entries[piece.entry];
    if (piece.size == 0 || (file_of.empty() && entry.from_end)) continue;
    files[file_of.empty() ? piece.target : file_of[piece.target]].push_back(
        use_of(request, piece, piece.offset, entry.direction == Direction::write));
  }
  for (base::LargeVector<Use>& uses : files) refuse_overlap(request, uses, "the file");
}

}  // namespace headrace::engine
