#include "engine/request/request.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "engine/api/file_state.hpp"
#include "engine/arrays/array_checks.hpp"
#include "engine/arrays/array_plan.hpp"

namespace headrace::engine {
namespace {

const char* verb(Direction direction) { return direction == Direction::read ? "read" : "write"; }

void reserve(Pieces& pieces, std::size_t needed) {
  if (needed > pieces.capacity()) pieces.reserve(std::max(needed, 2 * pieces.size()));
}

/// Reads each figure once, as the arrays are the caller's, and another thread may change them.
class RangeReader {
 public:
  RangeReader(Direction direction, const Span& span, const Ranges& ranges)
      : direction_(direction), span_(span), ranges_(ranges) {}

  /// What is wrong with the call as a whole, or nothing.
  std::string problem(bool has_list) const {
    const std::size_t count = ranges_.offsets.size();
    const std::size_t indices = ranges_.location_indices.size();
    if (direction_ == Direction::read && span_.read_only()) return "the destination is read-only";
    if (ranges_.size && !ranges_.sizes.empty())
      return "both one size and a list of sizes are given";
    if (!ranges_.size && ranges_.sizes.size() != count) {
      return base::format("there are {} offsets but {} sizes", count, ranges_.sizes.size());
    }
    if (!ranges_.span_offsets.empty() && ranges_.span_offsets.size() != count) {
      return base::format("there are {} ranges but {} places in memory for them", count,
                          ranges_.span_offsets.size());
    }
    if (!has_list && indices != 0) return "location indices need a list of locations";
    if (!has_list || indices == count) return {};
    return base::format("there are {} ranges but {} location indices", count, indices);
  }

  /// Appends all the ranges as an entry, or throws and leaves the pieces as they were.
  template <class TargetOf>
  void append_to(Request& request, bool from_end, TargetOf target_of) const {
    const auto [offsets, sizes, span_offsets, one_size, indices] = ranges_;
    const std::uint64_t start = base::address_of(span_.data());
    const std::uint64_t room = span_.size();
    const auto entry = static_cast<std::uint32_t>(request.entries.size());
    const std::size_t first = request.pieces.size();
    reserve(request.pieces, first + offsets.size());
    try {
      std::uint64_t packed = 0;
      for (std::size_t i = 0; i < offsets.size(); ++i) {
        const std::uint32_t target = target_of(i);
        const std::uint64_t offset = offsets[i];
        const std::uint64_t size = one_size ? *one_size : sizes[i];
        const std::uint64_t at = span_offsets.empty() ? packed : span_offsets[i];
        if (!base::fits(at, size, room) || !base::fits(offset, size, base::max_file_size)) {
          refuse(i, request.targets[target], offset, size, at);
        }
        packed += size;
        request.pieces.emplace_back() = {offset, size, start + at, entry, target};
      }
      request.entries.push_back({direction_, from_end, span_, first, offsets.size()});
    } catch (...) {
      request.pieces.resize(first);
      throw;
    }
  }

 private:
  [[noreturn]] void refuse(std::size_t index, const Target& target, std::uint64_t offset,
                           std::uint64_t size, std::uint64_t at) const {
    base::fail("cannot {} {} bytes at offset {} of '{}'{}: {}", verb(direction_), size, offset,
               target.location(),
               ranges_.offsets.size() > 1 ? base::format(" (range {})", index) : "",
               base::fits(at, size, span_.size())
                   ? "a file ends at offset 2^63 - 1 at the latest"
                   : base::format("from byte {} on, they do not fit in memory of {} bytes", at,
                                  span_.size()));
  }

  Direction direction_;
  const Span& span_;
  const Ranges& ranges_;
};

void note_use(Target& target, Direction direction) {
  (direction == Direction::read ? target.reads : target.writes) = true;
}

}  // namespace

const std::string& Target::location() const { return file ? file->location : name; }

void Request::add(std::size_t target, Direction direction, const Span& span, const Ranges& ranges,
                  bool from_end) {
  Target& only = targets[target];
  if (only.file) only.file->require(direction);
  const RangeReader reader(direction, span, ranges);
  if (const std::string problem = reader.problem(/*has_list=*/false); !problem.empty()) {
    base::fail("cannot {} '{}': {}", verb(direction), only.location(), problem);
  }
  reader.append_to(*this, from_end,
                   [=](std::size_t) { return static_cast<std::uint32_t>(target); });
  note_use(only, direction);
}

void Request::add_from_list(std::size_t count,
                            const std::function<std::size_t(std::size_t)>& find_target,
                            Direction direction, const Span& span, const Ranges& ranges) {
  const RangeReader reader(direction, span, ranges);
  if (const std::string problem = reader.problem(/*has_list=*/true); !problem.empty()) {
    base::fail("cannot {} ranges of {} locations: {}", verb(direction), count, problem);
  }

  std::vector<std::optional<std::uint32_t>> found(count);
  const auto target_of = [&](std::size_t range) {
    const std::uint64_t location = ranges.location_indices[range];
    if (location >= count) {
      base::fail("cannot {} range {}: its location index is {}, but there are {} locations",
                 verb(direction), range, location, count);
    }
    std::optional<std::uint32_t>& target = found[location];
    if (target) return *target;
    target = static_cast<std::uint32_t>(find_target(location));
    if (const auto& file = targets[*target].file) file->require(direction);
    return *target;
  };

  if (!ranges.offsets.empty()) reader.append_to(*this, /*from_end=*/false, target_of);
  for (const std::optional<std::uint32_t> target : found) {
    if (target) note_use(targets[*target], direction);
  }
}

void Request::add(std::size_t index, Direction direction, const Span& span,
                  const Placement& placement, const Transform& transform) {
  const Target& target = targets[index];
  if (target.file) target.file->require(direction);
  Entry entry = {.direction = direction, .span = span};
  try {
    check_array(placement, transform);
    entry.array =
        std::make_shared<const Footprint>(checked_footprint(placement, transform, direction, span));
  } catch (const InvalidArgument& error) {
    base::fail("cannot {} an array of '{}': {}", verb(direction), target.location(), error.what());
  }
  const auto grids = plan_array(placement, transform, direction, base::address_of(span.data()));
  std::uint64_t total = pieces.size();
  for (const PieceGrid& grid : grids) total += grid.count();
  reserve(pieces, total);

  for (const PieceGrid& grid : grids) {
    entry.first = pieces.size();
    entry.count = grid.count();
    entry.pattern = grid.pattern;
    grid.append_to(pieces, static_cast<std::uint32_t>(entries.size()),
                   static_cast<std::uint32_t>(index));
    entries.push_back(entry);
  }
  note_use(targets[index], direction);
}

std::uint64_t Request::bytes() const {
  std::uint64_t sum = 0;
  for (const Entry& entry : entries) {
    for (const Piece& piece : pieces_of(entry)) sum += entry.payload(piece);
  }
  return sum;
}

bool Request::writes() const {
  return std::any_of(targets.begin(), targets.end(), [](const Target& t) { return t.writes; });
}

std::vector<Context> Request::contexts() const {
  std::vector<Context> found;
  for (const Entry& entry : entries) {
    const auto context = entry.span.context();
    if (context && std::find(found.begin(), found.end(), *context) == found.end()) {
      found.push_back(*context);
    }
  }
  return found;
}

std::string Request::describe(const Piece& piece) const {
  const Entry& entry = entries[piece.entry];
  const std::string range =
      entry.from_end ? base::format("the last {} bytes", entry.span.size())
                     : base::format("bytes [{}, {})", piece.offset, piece.offset + piece.size);
  return base::format("{} {} of '{}'", verb(entry.direction), range,
                      targets[piece.target].location());
}

std::string Request::describe() const {
  if (is_copy()) return base::format("copy {} bytes", bytes());
  if (pieces.size() == 1) return describe(pieces.front());
  if (targets.empty()) return "move nothing";
  return base::format("move {} pieces of '{}'{}", pieces.size(), targets.front().location(),
                      targets.size() > 1 ? base::format(" and {} more", targets.size() - 1) : "");
}

}  // namespace headrace::engine
