#pragma once

// How the kernel cuts a box into tiles, one for each block of threads.
//
// A tile passes through shared memory, so that the slot is crossed in whole words and the caller's
// memory in its own order. In the slot, a tile is a number of equally long rows. Each byte's offset
// in shared memory equals its address in the slot modulo 16, and rows that are read share
// no word there.

#include "move_boxes.hpp"

namespace headrace::cuda {

inline constexpr unsigned word_bytes = sizeof(Word16);
/// The most that a warp asks of the link in one packet.
inline constexpr unsigned line_bytes = 128;
/// A slot of a few MiB then has a block for every multiprocessor.
inline constexpr unsigned tile_bytes = 16 * 1024;
/// A transposition's tile has so many rows: they fill whole sectors of the caller's memory, and
/// are still several lines long.
inline constexpr unsigned transposed_rows = 16;
inline constexpr unsigned padded_tile_bytes = tile_bytes + transposed_rows * 2 * word_bytes;
/// With the rest of the first word and of the last.
inline constexpr unsigned shared_bytes = padded_tile_bytes + 2 * word_bytes;

struct Tile {
  U32 lengths[most_axes];
  U32 shared_strides[most_axes];
  U32 row_axes;   ///< So many of the first axes lie within a row.
  U32 innermost;  ///< See `innermost_in_memory`.

  // The rest is set by `place_tile`.
  U64 address;
  U32 at;
  U32 shared_at;
  U32 elements;
  U32 rows;
  U32 row_bytes;
  U32 row_words;  ///< Those of all the lines that a row may touch.
};

/// Gives `tile` the shape of the box's whole tiles, and returns how many tiles there are.
HEADRACE_KERNEL_CODE unsigned shape_tile(const Box& box, Tile& tile) {
  tile.innermost = innermost_in_memory(box);
  tile.row_axes = 0;
  const U32 across = box.axes[tile.innermost].length;
  const U32 inner_room = tile_bytes / (across < transposed_rows ? across : transposed_rows);

  U32 span = box.conversion.size;
  unsigned tiles = 1;
  bool row_is_open = true;
  for (unsigned i = 0; i < box.rank; ++i) {
    const U32 whole = box.axes[i].length;
    const U32 slot_stride = box.axes[i].slot_stride;
    // A row may have gaps, if they are shorter than a line: smaller requests waste the link.
    const bool in_row = row_is_open && (slot_stride < span + line_bytes || whole == 1);
    const U32 apart = span + word_bytes - 1;
    const U32 stride = in_row ? slot_stride : apart + (slot_stride - apart) % word_bytes;

    const U32 room = i < tile.innermost ? inner_room : padded_tile_bytes;
    const U32 fitting = (room - span) / (stride == 0 ? 1 : stride) + 1;
    // With a power of two, every tile is as well aligned as the first.
    const U32 length = whole <= fitting ? whole : 0x8000'0000U >> __builtin_clz(fitting);

    tile.lengths[i] = length;
    tile.shared_strides[i] = stride;
    if (in_row) tile.row_axes = i + 1;
    row_is_open = in_row && length == whole;
    span += (length - 1) * stride;
    tiles *= (whole - 1) / length + 1;
  }
  return tiles;
}

/// Makes a shaped tile the box's tile number `index`, which is shorter at the box's edges.
HEADRACE_KERNEL_CODE void place_tile(const Box& box, unsigned index, const unsigned char* slot,
                                     bool gather, Tile& tile) {
  tile.address = box.address;
  tile.at = box.at;
  tile.elements = 1;
  tile.rows = 1;
  tile.row_bytes = box.conversion.size;
  bool rows_are_alike = true;
  for (unsigned i = 0; i < box.rank; ++i) {
    const Axis& axis = box.axes[i];
    const U32 tiles = (axis.length - 1) / tile.lengths[i] + 1;
    const U32 first = index % tiles * tile.lengths[i];
    index /= tiles;
    if (axis.length - first < tile.lengths[i]) tile.lengths[i] = axis.length - first;

    tile.address += static_cast<U64>(first * axis.stride);
    tile.at += first * axis.slot_stride;
    tile.elements *= tile.lengths[i];
    // A gap must not be written, so it ends the row.
    const bool has_gap = tile.lengths[i] > 1 && axis.slot_stride != tile.row_bytes;
    if (gather && has_gap && i < tile.row_axes) tile.row_axes = i;
    if (i < tile.row_axes) {
      tile.row_bytes += (tile.lengths[i] - 1) * axis.slot_stride;
    } else if (tile.lengths[i] > 1) {
      tile.rows *= tile.lengths[i];
      rows_are_alike = rows_are_alike && axis.slot_stride % line_bytes == 0;
    }
  }
  const auto start = static_cast<U32>(reinterpret_cast<U64>(slot + tile.at));
  const U32 lead = rows_are_alike ? start % line_bytes : line_bytes - 1;
  tile.shared_at = start % word_bytes;
  tile.row_words = ((lead + tile.row_bytes - 1) / line_bytes + 1) * (line_bytes / word_bytes);
}

struct TileNumber {
  unsigned box;
  unsigned tile;
};

/// The first `count` blocks take each box's first tile, so that small boxes need no search, whose
/// every step crosses the link. The other tiles follow, box by box.
HEADRACE_KERNEL_CODE TileNumber tile_of_block(const Box* table, unsigned count, unsigned block) {
  if (block < count) return {block, 0};
  unsigned low = 0;
  unsigned high = count;
  unsigned first_block = count;
  while (high - low > 1) {
    const unsigned middle = (low + high) / 2;
    const unsigned candidate = table[middle].first_block;
    if (candidate <= block) {
      low = middle;
      first_block = candidate;
    } else {
      high = middle;
    }
  }
  return {low, block - first_block + 1};
}

}  // namespace headrace::cuda
