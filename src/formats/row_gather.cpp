#include "formats/row_gather.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>

#include "base/bytes.hpp"
#include "base/mapping.hpp"
#include "engine/api/file_access.hpp"
#include "formats/transfers.hpp"

namespace headrace::formats {
namespace {

// The disk and the page cache give no less, and from this size on a read needs no staging.
constexpr std::uint64_t block_bytes = 4 * KiB;
// With fewer, the system calls cost more than the pieces do.
constexpr std::size_t least_rows_in_block = 4;
// Fewer pieces are planned in less time than two transfers take to start.
constexpr std::uint64_t least_picked = 4096;
// One column of the result is always held whole. Up to this, that is less than its pieces would be.
constexpr std::int64_t widest_row_stride = 64;
// For the blocks, and again for the result: enough for all the workers to take part.
constexpr std::uint64_t scratch_bytes = 16 * MiB;

bool has_interleaved_rows(const Move& move) {
  const Placement& placement = move.placement;
  if (placement.rows.empty() || placement.shape.size() < 2) return false;
  if (move.count() < least_picked) return false;
  const std::int64_t stride = placement.file_strides.front();
  if (std::cmp_less(stride, move.transform.element_size) || stride > widest_row_stride)
    return false;
  return std::all_of(placement.file_strides.begin() + 1, placement.file_strides.end(),
                     [&](std::int64_t other) { return std::abs(other) > stride; });
}

std::uint64_t rows_of(const Move& move) {
  return static_cast<std::uint64_t>(move.placement.shape.front());
}

std::uint64_t columns_of(const Move& move) { return move.count() / rows_of(move); }

/// Lays columns of `length` elements end to end, in the order that they have in the file.
Shape column_strides(const Move& move, std::uint64_t length) {
  const Placement& placement = move.placement;
  std::vector<std::size_t> axes(placement.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  std::ranges::stable_sort(
      axes, {}, [&](std::size_t axis) { return std::abs(placement.file_strides[axis]); });
  Shape strides(axes.size());
  auto stride = static_cast<std::int64_t>(move.transform.element_size);
  for (const std::size_t axis : axes) {
    strides[axis] = stride;
    stride *= axis == 0 ? static_cast<std::int64_t>(length) : placement.shape[axis];
  }
  return strides;
}

}  // namespace

struct RowGather::Scratch {
  base::Mapping blocks;
  base::Mapping result;
};

std::optional<RowGather> RowGather::of(const Move& move) {
  if (!has_interleaved_rows(move)) return {};
  std::vector<Pick> rows;
  rows.reserve(rows_of(move));
  for (const std::uint64_t row : move.placement.rows) rows.push_back({row, rows.size()});
  std::ranges::sort(rows, {}, &Pick::from);

  RowGather gather;
  const std::uint64_t end = rows.back().from + 1;
  const auto stride = static_cast<std::uint64_t>(move.placement.file_strides.front());
  const std::uint64_t block = std::min(block_bytes / stride, end - rows.front().from);
  const std::uint64_t blocks_in_band = scratch_bytes / (block * move.transform.element_size);
  std::uint64_t blocks = 0;
  std::uint64_t first = 0;
  for (const auto [row, place] : rows) {
    if (blocks == 0 || row >= first + block) {
      // Blocks that touch are read by one call. None passes the last row, where the file may end.
      const bool touches = blocks != 0 && row < first + (2 * block);
      first = std::min(touches ? first + block : row, end - block);
      if (blocks++ % blocks_in_band == 0) gather.bands_.emplace_back();
      gather.bands_.back().first_rows.push_back(first);
    }
    Band& band = gather.bands_.back();
    band.picks.push_back({((band.first_rows.size() - 1) * block) + (row - first), place});
  }
  if (blocks * least_rows_in_block > rows.size()) return {};
  gather.block_rows_ = block;
  gather.move_ = move;
  gather.move_.placement.rows = {};
  return gather;
}

void RowGather::for_each_part(const Move& columns,
                              const std::function<void(const Move&)>& visit) const {
  const std::uint64_t longest =
      std::max(rows_of(columns), bands_.front().first_rows.size() * block_rows_);
  const std::uint64_t most = scratch_bytes / (longest * columns.transform.element_size);
  const auto axis = columns.slowest_axis();
  if (!axis || columns_of(columns) <= std::max<std::uint64_t>(most, 1)) return visit(columns);
  for (const Move& half : columns.halves(*axis)) for_each_part(half, visit);
}

// The first axis becomes two: the blocks, and the rows in each.
Move RowGather::blocks_of(const Band& band, const Move& columns) const {
  const auto block = static_cast<std::int64_t>(block_rows_);
  Move move = {columns.placement, {.element_size = columns.transform.element_size}};
  auto& [shape, file_offset, file_strides, span_offset, span_strides, rows] = move.placement;
  rows = band.first_rows;
  span_offset = 0;
  span_strides = column_strides(columns, rows.size() * block_rows_);
  shape.front() = block;
  shape.insert(shape.begin(), std::ssize(rows));
  file_strides.insert(file_strides.begin(), file_strides.front());
  span_strides.insert(span_strides.begin(), block * span_strides.front());
  return move;
}

void RowGather::pick(const Band& band, const Move& columns, const Scratch& scratch) const {
  const auto pick_all = [&](auto size) {
    const std::byte* blocks = scratch.blocks.data();
    std::byte* result = scratch.result.data();
    for (std::uint64_t left = columns_of(columns); left != 0; --left) {
      for (const auto [from, to] : band.picks) {
        std::memcpy(result + (to * size), blocks + (from * size), size);
      }
      blocks += band.first_rows.size() * block_rows_ * size;
      result += rows_of(columns) * size;
    }
  };
  // A copy of a constant size is one instruction, and not a call.
  switch (columns.transform.element_size) {
    case 1:
      return pick_all(std::integral_constant<std::size_t, 1>());
    case 2:
      return pick_all(std::integral_constant<std::size_t, 2>());
    case 4:
      return pick_all(std::integral_constant<std::size_t, 4>());
    case 8:
      return pick_all(std::integral_constant<std::size_t, 8>());
    default:
      return pick_all(columns.transform.element_size);
  }
}

void RowGather::read(const Location& location, const Span& out, const After& after,
                     const std::function<void(std::uint64_t)>& note_moved) const {
  const std::uint64_t column = rows_of(move_) * move_.transform.element_size;
  const Scratch scratch = {base::Mapping::anonymous(scratch_bytes),
                           base::Mapping::anonymous(std::max(scratch_bytes, column))};
  const Span blocks(scratch.blocks.data(), scratch.blocks.size());
  const Span result(scratch.result.data(), scratch.result.size());
  for_each_part(move_, [&](const Move& columns) {
    for (const Band& band : bands_) {
      Transfers transfers;
      transfers.read(location, blocks_of(band, columns), blocks, after);
      transfers.finish(after);
      pick(band, columns, scratch);
    }
    Placement picked = columns.placement;
    picked.file_offset = 0;
    picked.file_strides = column_strides(columns, rows_of(columns));
    engine::read_from_host(result, out, picked, columns.transform, after);
    note_moved(columns.file_bytes());
  });
}

}  // namespace headrace::formats
