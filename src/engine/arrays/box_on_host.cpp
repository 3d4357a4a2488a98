#include "engine/arrays/box_on_host.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

// A box is moved in tiles of two axes. Each step of a tile (packing, swapping, widening, narrowing,
// unpacking) is a loop of its own over a buffer in the processor's cache. So the loops are simple
// enough to vectorise, and their number is the sum of the cases and not their product.

namespace headrace::engine {
namespace {

using cuda::Scalar;

/// Two of these fit the first-level cache.
constexpr std::size_t tile_buffer_bytes = 16 * 1024;
/// A transposition's tile is so wide that it uses whole cache lines on both sides.
constexpr std::size_t tile_side = 64;
/// A shorter loop costs more than the order of its accesses gains.
constexpr std::size_t least_inner_length = 8;

template <std::size_t Size>
using UnsignedOf = std::conditional_t<
    Size == 1, std::uint8_t,
    std::conditional_t<Size == 2, std::uint16_t,
                       std::conditional_t<Size == 4, std::uint32_t, std::uint64_t>>>;

template <std::size_t Size>
std::uint64_t load_element(const std::byte* from) {
  UnsignedOf<Size> bits = 0;
  std::memcpy(&bits, from, Size);
  return bits;
}

template <std::size_t Size>
void store_element(std::byte* to, std::uint64_t bits) {
  const auto narrow = static_cast<UnsignedOf<Size>>(bits);
  std::memcpy(to, &narrow, Size);
}

/// Converts `count` adjacent elements.
using DenseLoop = void (*)(std::byte* to, const std::byte* from, std::size_t count);

template <std::size_t Size>
void swap_dense(std::byte* __restrict to, const std::byte* __restrict from, std::size_t count) {
  // As 16-bit words, because x86-64 has no vector instruction for more that every processor knows.
  for (std::size_t at = 0; at < count * Size; at += Size) {
    for (std::size_t word = 0; word < Size; word += 2) {
      const std::uint64_t bits = load_element<2>(from + at + (Size - 2 - word));
      store_element<2>(to + at + word, cuda::reverse_bytes(bits, 2));
    }
  }
}

template <Scalar From, Scalar To>
void cast_dense(std::byte* __restrict to, const std::byte* __restrict from, std::size_t count) {
  constexpr std::size_t from_size = cuda::size_of(From);
  constexpr std::size_t to_size = cuda::size_of(To);
  for (std::size_t i = 0; i < count; ++i) {
    const std::uint64_t bits = load_element<from_size>(from + i * from_size);
    store_element<to_size>(to + i * to_size, cuda::cast_bits(From, To, bits));
  }
}

DenseLoop swap_loop(std::size_t size) {
  if (size == 2) return swap_dense<2>;
  if (size == 4) return swap_dense<4>;
  return size == 8 ? swap_dense<8> : swap_dense<16>;
}

template <Scalar To>
DenseLoop cast_loop(Scalar from) {
  static constexpr auto loops = []<std::size_t... Index>(std::index_sequence<Index...>) {
    return std::array<DenseLoop, sizeof...(Index)>{cast_dense<Scalar{Index + 1}, To>...};
  }(std::make_index_sequence<static_cast<std::size_t>(Scalar::u64)>());
  return loops[static_cast<std::size_t>(from) - 1];
}

/// The loops that a conversion takes, in their order.
struct DenseLoops {
  DenseLoops(cuda::Conversion conversion, bool gather) {
    const bool swap = conversion.swap && conversion.size > 1;
    if (swap && !gather) add(swap_loop(conversion.size), conversion.size);
    if (is_cast(conversion)) {
      gather ? add_cast(conversion.in_memory, conversion.in_slot)
             : add_cast(conversion.in_slot, conversion.in_memory);
    }
    if (swap && gather) add(swap_loop(conversion.size), conversion.size);
  }

  void add(DenseLoop loop, std::size_t size) {
    loops[count++] = loop;
    widest = std::max(widest, size);
  }

  void add_cast(Scalar from, Scalar to) {
    using enum Scalar;
    if (to == f64) return add(cast_loop<f64>(from), sizeof(double));
    if (from != f32) add(cast_loop<f32>(from), sizeof(float));
    if (to != f32) add(to == f16 ? cast_dense<f32, f16> : cast_dense<f32, bf16>, cuda::size_of(to));
  }

  std::array<DenseLoop, 3> loops = {};
  std::size_t count = 0;
  std::size_t widest = 1;  // Of the elements that they write.
};

/// One side of a tile: rows of elements of `size` bytes.
struct TileSide {
  std::byte* first;
  std::size_t size;
  std::ptrdiff_t step;
  std::ptrdiff_t row_step;

  static TileSide dense(std::byte* first, std::size_t size, std::size_t length) {
    return {first, size, static_cast<std::ptrdiff_t>(size),
            static_cast<std::ptrdiff_t>(size * length)};
  }
  bool has_dense_rows() const { return std::cmp_equal(step, size); }
  bool is_dense(std::size_t length, std::size_t rows) const {
    return has_dense_rows() && (rows == 1 || std::cmp_equal(row_step, size * length));
  }
  std::byte* at(std::size_t index, std::size_t row) const {
    return first + static_cast<std::ptrdiff_t>(index) * step +
           static_cast<std::ptrdiff_t>(row) * row_step;
  }
  TileSide from(std::size_t index, std::size_t row) const {
    return {at(index, row), size, step, row_step};
  }
  TileSide transposed() const { return {first, size, row_step, step}; }
};

template <std::size_t Size>
void copy_elements(TileSide to, TileSide from, std::size_t length, std::size_t rows) {
  for (std::size_t row = 0; row < rows; ++row) {
#pragma GCC unroll 4
    for (std::size_t i = 0; i < length; ++i) std::memcpy(to.at(i, row), from.at(i, row), Size);
  }
}

void copy_rows(TileSide to, TileSide from, std::size_t length, std::size_t rows) {
  if (to.is_dense(length, rows) && from.is_dense(length, rows)) {
    std::memcpy(to.first, from.first, length * rows * to.size);
    return;
  }
  if (to.has_dense_rows() && from.has_dense_rows() && length >= least_inner_length) {
    for (std::size_t row = 0; row < rows; ++row) {
      std::memcpy(to.at(0, row), from.at(0, row), length * to.size);
    }
    return;
  }
  const bool writes_columns = std::abs(to.row_step) < std::abs(to.step);
  if (rows >= least_inner_length && (writes_columns || length < least_inner_length)) {
    to = to.transposed();
    from = from.transposed();
    std::swap(length, rows);
  }
  switch (to.size) {
    case 1:
      return copy_elements<1>(to, from, length, rows);
    case 2:
      return copy_elements<2>(to, from, length, rows);
    case 4:
      return copy_elements<4>(to, from, length, rows);
    case 8:
      return copy_elements<8>(to, from, length, rows);
    default:
      return copy_elements<16>(to, from, length, rows);
  }
}

void convert_tile(const DenseLoops& loops, TileSide to, TileSide from, std::size_t length,
                  std::size_t rows) {
  alignas(64) std::array<std::array<std::byte, tile_buffer_bytes>, 2> buffers;
  std::byte* current = from.first;
  // Packing also serves a plain transposition: rows that lie a power of two apart would evict each
  // other from the cache while their columns are read.
  if (!from.is_dense(length, rows)) {
    current = buffers[1].data();
    copy_rows(TileSide::dense(current, from.size, length), from, length, rows);
  }
  for (std::size_t i = 0; i < loops.count; ++i) {
    const bool ends = i + 1 == loops.count && to.is_dense(length, rows);
    std::byte* const next = ends ? to.first : buffers[i % 2].data();
    loops.loops[i](next, current, length * rows);
    if (ends) return;
    current = next;
  }
  copy_rows(to, TileSide::dense(current, to.size, length), length, rows);
}

void move_plane(const DenseLoops& loops, TileSide to, TileSide from, std::size_t length,
                std::size_t rows, bool transposes) {
  if (loops.count == 0 && !transposes) return copy_rows(to, from, length, rows);

  const std::size_t capacity = tile_buffer_bytes / std::max(loops.widest, from.size);
  const std::size_t least_rows = transposes ? std::min(rows, tile_side) : 1;
  const std::size_t tile_length = std::min(length, capacity / least_rows);
  const std::size_t tile_rows = capacity / tile_length;
  for (std::size_t row = 0; row < rows; row += tile_rows) {
    for (std::size_t i = 0; i < length; i += tile_length) {
      convert_tile(loops, to.from(i, row), from.from(i, row), std::min(tile_length, length - i),
                   std::min(tile_rows, rows - row));
    }
  }
}

}  // namespace

void move_box(const cuda::Box& box, std::byte* slot, bool gather) {
  constexpr cuda::Axis no_axis = {.length = 1, .slot_stride = 0, .stride = 0};
  std::array<cuda::Axis, cuda::most_axes> axes;
  axes.fill(no_axis);
  std::copy_n(box.axes, box.rank, axes.begin());

  // The first two axes make the plane that is cut into tiles, and its rows follow the source.
  const unsigned innermost = innermost_in_memory(box);
  const bool transposes = innermost != 0;
  if (transposes) std::swap(axes[1], axes[innermost]);
  if (transposes && gather) std::swap(axes[0], axes[1]);

  const DenseLoops loops(box.conversion, gather);
  std::size_t planes = 1;
  for (unsigned i = 2; i < box.rank; ++i) planes *= axes[i].length;
  for (std::size_t plane = 0; plane < planes; ++plane) {
    TileSide staged = {slot + box.at, box.conversion.size, axes[0].slot_stride,
                       axes[1].slot_stride};
    TileSide memory = {reinterpret_cast<std::byte*>(box.address), size_in_memory(box.conversion),
                       axes[0].stride, axes[1].stride};
    for (std::size_t rest = plane, i = 2; rest != 0; rest /= axes[i++].length) {
      const auto index = static_cast<std::ptrdiff_t>(rest % axes[i].length);
      staged.first += index * axes[i].slot_stride;
      memory.first += index * axes[i].stride;
    }
    move_plane(loops, gather ? staged : memory, gather ? memory : staged, axes[0].length,
               axes[1].length, transposes);
  }
}

}  // namespace headrace::engine
