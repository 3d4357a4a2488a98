#include "engine/arrays/array_plan.hpp"

#include <algorithm>
#include <bit>

#include "engine/arrays/array_checks.hpp"
#include "engine/arrays/box_on_host.hpp"
#include "engine/plan/planner.hpp"

namespace headrace::engine {
namespace {

using cuda::Scalar;

// Longer rows move faster as plain pieces, which the host's memory takes without staging.
constexpr std::uint64_t least_plain_row = 4 * KiB;
// A step is never cut, and so has to fit into the smallest task.
constexpr std::uint64_t largest_step = 32 * KiB;
// Each is a box in the table of every task.
constexpr std::size_t most_fields = 64;
// A box also needs an axis for the words of a field, and one to join pieces.
constexpr std::size_t most_inner = cuda::most_axes - 2;

/// Words within an element that are all treated alike.
struct Field {
  std::uint64_t offset;
  std::uint64_t count;
  cuda::Conversion conversion;

  std::uint64_t end() const { return offset + (count * conversion.size); }
  bool is_plain() const { return !conversion.swap && !cuda::is_cast(conversion); }
};

Field words(std::uint64_t offset, std::uint64_t count, std::uint64_t width, bool swap) {
  return {offset, count, {static_cast<std::uint8_t>(width), swap, Scalar::bits, Scalar::bits}};
}

std::vector<Field> fields_of(const Transform& transform) {
  if (casts(transform)) {
    Field whole = words(0, 1, transform.element_size, !transform.swaps.empty());
    whole.conversion.in_slot = scalar_of(transform.cast->in_file).value();
    whole.conversion.in_memory = scalar_of(transform.cast->in_memory).value();
    return {whole};
  }
  std::vector<Field> fields;
  std::uint64_t end = 0;
  for (const auto& [offset, width, count] : transform.swaps) {
    if (offset != end) fields.push_back(words(end, offset - end, 1, /*swap=*/false));
    if (!fields.empty() && fields.back().conversion.size == width) {
      fields.back().count += count;
    } else {
      fields.push_back(words(offset, count, width, /*swap=*/true));
    }
    end = fields.back().end();
  }
  if (end != transform.element_size) {
    fields.push_back(words(end, transform.element_size - end, 1, /*swap=*/false));
  }
  return fields;
}

/// Sorts by the stride in the file, which it makes positive, and joins what is one run on both
/// sides.
void simplify(std::vector<Dimension>& dimensions, Piece& first) {
  std::erase_if(dimensions, [](const Dimension& each) { return each.length == 1; });
  for (auto& [length, file_stride, stride] : dimensions) {
    if (file_stride >= 0) continue;
    first.offset += (length - 1) * static_cast<std::uint64_t>(file_stride);
    first.address += (length - 1) * static_cast<std::uint64_t>(stride);
    file_stride = -file_stride;
    stride = -stride;
  }
  // One that repeats the file's bytes goes last, where it stands in no other's way.
  std::ranges::stable_sort(dimensions, {}, [](const Dimension& each) {
    return static_cast<std::uint64_t>(each.file_stride) - 1;
  });
  std::vector<Dimension> joined;
  for (const Dimension& next : dimensions) {
    const auto continues = [&](std::int64_t Dimension::* step) {
      return static_cast<std::uint64_t>(next.*step) ==
             joined.back().length * static_cast<std::uint64_t>(joined.back().*step);
    };
    if (!joined.empty() && continues(&Dimension::file_stride) && continues(&Dimension::stride)) {
      joined.back().length *= next.length;
    } else {
      joined.push_back(next);
    }
  }
  dimensions = std::move(joined);
}

cuda::Axis axis_of(const Dimension& dimension) {
  return {.length = static_cast<std::uint32_t>(dimension.length),
          .slot_stride = static_cast<std::uint32_t>(dimension.file_stride),
          .stride = dimension.stride};
}

class GridMaker {
 public:
  GridMaker(storage::Direction direction, PieceGrid whole)
      : gap_(direction == storage::Direction::read ? widest_read_gap : 0),
        grid_(std::move(whole)) {}

  /// For these neighbouring fields of every element.
  PieceGrid make(std::vector<Field> fields) && {
    const std::uint64_t start = fields.front().offset;
    grid_.first.offset += start;
    grid_.first.address += start;
    for (Field& field : fields) field.offset -= start;
    if (fields.size() == 1) {
      const std::int64_t width = fields.front().conversion.size;
      grid_.loops.push_back({std::exchange(fields.front().count, 1), width, width});
    }
    simplify(grid_.loops, grid_.first);
    grid_.first.size = fields.back().end();
    if (fields.size() == 1 && fields.front().is_plain()) {
      take_plain_row();
      if (grid_.first.size >= least_plain_row || !can_take_next()) return std::move(grid_);
      fields = {row_as_words()};
    }
    take_boxes(fields);
    return std::move(grid_);
  }

 private:
  /// Whether the next loop can become part of each piece.
  bool can_take_next() const {
    if (grid_.loops.empty() || grid_.first.size > largest_step) return false;
    const auto stride = static_cast<std::uint64_t>(grid_.loops.front().file_stride);
    return stride >= grid_.first.size && stride - grid_.first.size <= gap_;
  }

  Dimension take_next() {
    const Dimension next = grid_.loops.front();
    grid_.loops.erase(grid_.loops.begin());
    grid_.first.size += (next.length - 1) * static_cast<std::uint64_t>(next.file_stride);
    return next;
  }

  void take_plain_row() {
    if (grid_.loops.empty()) return;
    if (grid_.loops.front().file_stride == 1 && grid_.loops.front().stride == 1) take_next();
  }

  /// In the widest words for which memory is aligned.
  Field row_as_words() const {
    std::uint64_t bits = grid_.first.size | grid_.first.address | sizeof(cuda::Word16);
    for (const Dimension& loop : grid_.loops) {
      bits |= static_cast<std::uint64_t>(loop.stride | loop.file_stride);
    }
    const std::uint64_t width = std::uint64_t{1} << static_cast<unsigned>(std::countr_zero(bits));
    return words(0, grid_.first.size / width, width, /*swap=*/false);
  }

  void take_boxes(std::span<const Field> fields) {
    BoxPattern pattern = {
        .boxes = {}, .step_size = grid_.first.size, .step_payload = grid_.first.size};
    std::vector<Dimension> inner;
    while (inner.size() < most_inner && can_take_next()) {
      pattern.step_size = grid_.first.size;
      if (!inner.empty()) pattern.step_payload *= inner.back().length;
      inner.push_back(take_next());
    }
    if (inner.empty()) inner.push_back({1, static_cast<std::int64_t>(grid_.first.size), 0});
    for (const auto& [offset, count, conversion] : fields) {
      cuda::Box& box = pattern.boxes.emplace_back();
      box.address = offset;
      box.at = static_cast<std::uint32_t>(offset);
      box.conversion = conversion;
      if (count > 1) box.axes[box.rank++] = axis_of({count, conversion.size, conversion.size});
      for (const Dimension& dimension : inner) box.axes[box.rank++] = axis_of(dimension);
    }
    grid_.pattern = std::make_shared<const BoxPattern>(std::move(pattern));
  }

  std::uint64_t gap_;
  PieceGrid grid_;
};

}  // namespace

std::uint64_t PieceGrid::count() const {
  std::uint64_t product = 1;
  for (const Dimension& loop : loops) product *= loop.length;
  return product;
}

void PieceGrid::append_to(Pieces& pieces, std::uint32_t entry, std::uint32_t target) const {
  std::vector<std::uint64_t> indices(loops.size());
  for (std::uint64_t left = count(); left != 0; --left) {
    Piece piece = first;
    piece.entry = entry;
    piece.target = target;
    for (std::size_t i = 0; i < loops.size(); ++i) {
      const bool gathers = !rows.empty() && i + 1 == loops.size();
      piece.offset += (gathers ? rows[indices[i]] : indices[i]) *
                      static_cast<std::uint64_t>(loops[i].file_stride);
      piece.address += indices[i] * static_cast<std::uint64_t>(loops[i].stride);
    }
    pieces.push_back(piece);
    for (std::size_t i = 0; i < loops.size() && ++indices[i] == loops[i].length; ++i)
      indices[i] = 0;
  }
}

std::vector<PieceGrid> plan_array(const Placement& placement, const Transform& transform,
                                  storage::Direction direction, std::uint64_t address) {
  if (is_empty(placement, transform)) return {};
  const auto dimension = [&](std::size_t i) {
    return Dimension{static_cast<std::uint64_t>(placement.shape[i]), placement.file_strides[i],
                     placement.span_strides[i]};
  };
  PieceGrid whole = {.first = {placement.file_offset, 0, address + placement.span_offset, 0}};
  for (std::size_t i = placement.rows.empty() ? 0 : 1; i < placement.shape.size(); ++i) {
    whole.loops.push_back(dimension(i));
  }

  const std::vector<Field> fields = fields_of(transform);
  std::vector<PieceGrid> grids;
  for (auto first = fields.begin(); first != fields.end();) {
    auto last = first + 1;
    while (last != fields.end() && static_cast<std::size_t>(last - first) < most_fields &&
           last->end() - first->offset <= largest_step) {
      ++last;
    }
    PieceGrid& grid = grids.emplace_back(GridMaker(direction, whole).make({first, last}));
    if (!placement.rows.empty()) {
      grid.loops.push_back(dimension(0));
      grid.rows = placement.rows;
    }
    first = last;
  }
  return grids;
}

}  // namespace headrace::engine

namespace headrace {

std::uint64_t count_ranges(const Placement& placement, const Transform& transform) {
  engine::check_array(placement, transform);
  std::uint64_t sum = 0;
  for (const auto& grid : engine::plan_array(placement, transform, storage::Direction::read, 0)) {
    sum += grid.count();
  }
  return sum;
}

}  // namespace headrace
