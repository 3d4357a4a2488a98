#include "engine/plan/runs.hpp"

#include <map>
#include <tuple>

#include "engine/request/sort.hpp"

namespace headrace::engine {

std::vector<Run> gather_runs(const Request& request, std::span<const Context> contexts,
                             std::vector<const BoxPattern*>& patterns) {
  patterns.clear();
  // Ordered by direction and place first: a task may span files, but not those.
  std::map<std::tuple<Direction, std::uint32_t, std::uint32_t, bool>, Pieces> groups;
  for (const Entry& entry : request.entries) {
    std::uint32_t place = 0;
    if (const auto context = entry.span.context()) {
      while (contexts[place++] != *context) continue;
    }
    const auto pieces = request.pieces_of(entry);
    if (entry.pattern) {
      patterns.resize(request.entries.size());
      patterns[pieces.front().entry] = entry.pattern.get();
    }
    auto& group = groups[{entry.direction, place, entry.target, entry.pattern != nullptr}];
    group.insert(group.end(), pieces.begin(), pieces.end());
  }
  std::vector<Run> runs;
  for (auto& [key, pieces] : groups) {
    std::erase_if(pieces, [](const Piece& piece) { return piece.size == 0; });
    if (pieces.empty()) continue;
    sort_by(pieces, [](const Piece& piece) { return piece.offset; });
    const auto [direction, place, target, is_boxed] = key;
    runs.push_back(
        {.target = target, .direction = direction, .place = place, .pieces = std::move(pieces)});
    if (is_boxed) runs.back().patterns = patterns;
  }
  return runs;
}

}  // namespace headrace::engine
