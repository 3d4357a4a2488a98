#include "engine/plan/runs.hpp"

#include <utility>

#include "engine/request/sort.hpp"

namespace headrace::engine {
namespace {

std::uint32_t place_of(const Entry& entry, std::span<const Context> contexts) {
  std::uint32_t place = 0;
  if (const auto context = entry.span.context()) {
    while (contexts[place++] != *context) continue;
  }
  return place;
}

/// Numbers every run that a request could have, in the order in which they are planned. Direction
/// and place come first: a task may span files, but not those.
class RunNumbers {
 public:
  RunNumbers(const Request& request, std::span<const Context> contexts)
      : request_(request), contexts_(contexts) {}

  std::size_t count() const { return 2 * places() * runs_of_a_place(); }

  /// Calls `visit(number, piece)` for each piece that is not empty.
  template <class Visit>
  void for_each_piece(Visit visit) const {
    for (const Entry& entry : request_.entries) {
      const std::size_t way = entry.direction == Direction::read ? 0 : places();
      const std::size_t first =
          ((way + place_of(entry, contexts_)) * runs_of_a_place()) + (entry.pattern ? 1 : 0);
      for (const Piece& piece : request_.pieces_of(entry)) {
        if (piece.size != 0) visit(first + (std::size_t{2} * piece.target), piece);
      }
    }
  }

  Run empty_run(std::size_t number, std::span<const BoxPattern* const> patterns) const {
    const std::size_t way = number / runs_of_a_place();
    return {.target = static_cast<std::uint32_t>(number % runs_of_a_place() / 2),
            .direction = way < places() ? Direction::read : Direction::write,
            .place = static_cast<std::uint32_t>(way % places()),
            .patterns = patterns.first(number % 2 == 0 ? 0 : patterns.size())};
  }

 private:
  std::size_t places() const { return contexts_.size() + 1; }
  /// Each target may have one run of plain pieces, and one of boxes.
  std::size_t runs_of_a_place() const { return 2 * request_.targets.size(); }

  const Request& request_;
  std::span<const Context> contexts_;
};

}  // namespace

std::vector<Run> gather_runs(const Request& request, std::span<const Context> contexts,
                             std::vector<const BoxPattern*>& patterns) {
  patterns.clear();
  for (std::size_t i = 0; i < request.entries.size(); ++i) {
    if (!request.entries[i].pattern) continue;
    patterns.resize(request.entries.size());
    patterns[i] = request.entries[i].pattern.get();
  }

  const RunNumbers numbers(request, contexts);
  // It holds the number of each run's pieces, and then the run's position.
  std::vector<std::size_t> table(numbers.count());
  numbers.for_each_piece([&](std::size_t number, const Piece&) { ++table[number]; });
  std::vector<Run> runs;
  for (std::size_t number = 0; number < table.size(); ++number) {
    const std::size_t pieces = std::exchange(table[number], runs.size());
    if (pieces != 0) runs.emplace_back(numbers.empty_run(number, patterns)).pieces.reserve(pieces);
  }
  numbers.for_each_piece(
      [&](std::size_t number, const Piece& piece) { runs[table[number]].pieces.push_back(piece); });
  for (Run& run : runs) sort_by(run.pieces, [](const Piece& piece) { return piece.offset; });
  return runs;
}

}  // namespace headrace::engine
