#include "formats/move.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "formats/messages.hpp"

namespace headrace::formats {
namespace {

std::int64_t product(std::int64_t one, std::int64_t other) {
  std::int64_t result = 0;
  if (__builtin_mul_overflow(one, other, &result)) base::fail("its size or a stride overflows");
  return result;
}

std::int64_t to_bytes(std::int64_t elements, std::uint64_t element_bits) {
  const auto bits = static_cast<std::int64_t>(element_bits);
  const std::int64_t common = std::gcd(bits, std::int64_t{8});
  if (elements % (8 / common) != 0) base::fail("the part splits a byte of {}-bit elements", bits);
  return product(elements / (8 / common), bits / common);
}

/// For elements of less than a byte, and strides that still count them. Takes away the last axes,
/// as far as they have no gaps on either side, and returns the number of elements in them.
std::int64_t take_run(Placement& placement) {
  const std::size_t least_rank = placement.rows.empty() ? 0 : 1;
  std::int64_t run = 1;
  while (placement.shape.size() > least_rank && placement.file_strides.back() == run &&
         placement.span_strides.back() == run) {
    run *= placement.shape.back();
    for (Shape* each : {&placement.shape, &placement.file_strides, &placement.span_strides}) {
      each->pop_back();
    }
  }
  return run;
}

/// Takes each pair of 4-bit elements along the last axis for one byte.
Move plan_move_of_pairs(Entry entry, Part part, tensors::View view) {
  constexpr std::uint64_t bits = 4;
  if (part.strides.back() != 1 || (part.shape.size() == 1 && !part.rows.empty())) {
    base::fail("the part splits a byte of {}-bit elements", bits);
  }
  part.first = to_bytes(part.first, bits);
  part.shape.back() = to_bytes(part.shape.back(), bits);
  for (std::size_t axis = 0; axis + 1 < part.shape.size(); ++axis) {
    const bool is_used = part.shape[axis] != 1 || (axis == 0 && !part.rows.empty());
    part.strides[axis] = is_used ? to_bytes(part.strides[axis], bits) : 0;
  }
  entry.dtype = view.dtype = DType::parse("uint8");
  return plan_move(entry, part, view);
}

}  // namespace

Part Entry::part(const Slices& slices) const {
  return take(shape, strides.empty() ? dense_strides(shape) : strides, slices);
}

std::uint64_t Move::count() const noexcept {
  return std::accumulate(placement.shape.begin(), placement.shape.end(), std::uint64_t{1},
                         std::multiplies<std::uint64_t>());
}

std::uint64_t Move::size_in_memory() const noexcept {
  return transform.cast ? transform.cast->in_memory.bits() / 8 : transform.element_size;
}

void Move::require_within(std::uint64_t span_size) const {
  if (count() == 0) return;
  std::uint64_t before = 0;
  std::uint64_t end = 0;
  bool overflows = __builtin_add_overflow(placement.span_offset, size_in_memory(), &end);
  for (std::size_t axis = 0; axis < placement.shape.size(); ++axis) {
    const std::int64_t reach = product(placement.shape[axis] - 1, placement.span_strides[axis]);
    overflows |= reach < 0 ? __builtin_sub_overflow(before, reach, &before)
                           : __builtin_add_overflow(end, reach, &end);
  }
  if (overflows || before > placement.span_offset) base::fail("it reaches outside its memory");
  if (end > span_size) base::fail("it reaches over {} bytes of memory that has {}", end, span_size);
}

std::optional<std::size_t> Move::slowest_axis() const {
  const auto step = [&](std::size_t axis) { return std::abs(placement.file_strides[axis]); };
  std::optional<std::size_t> slowest;
  for (std::size_t axis = 0; axis < placement.shape.size(); ++axis) {
    if (placement.shape[axis] > 1 && (!slowest || step(axis) > step(*slowest))) slowest = axis;
  }
  return slowest;
}

std::array<Move, 2> Move::halves(std::size_t axis) const {
  std::array<Move, 2> both = {*this, *this};
  Placement& first = both[0].placement;
  Placement& second = both[1].placement;
  const std::int64_t half = first.shape[axis] /= 2;
  second.shape[axis] -= half;
  second.span_offset += static_cast<std::uint64_t>(half * second.span_strides[axis]);
  if (axis == 0 && !first.rows.empty()) {
    first.rows.resize(static_cast<std::size_t>(half));
    second.rows.erase(second.rows.begin(), second.rows.begin() + half);
  } else {
    second.file_offset += static_cast<std::uint64_t>(half * second.file_strides[axis]);
  }
  return both;
}

Move plan_move(const Entry& entry, const Part& part, const tensors::View& view) {
  if (!view.strides.empty() && view.strides.size() != part.shape.size()) {
    base::fail("the strides {} do not suit the shape {}", describe(view.strides),
               describe(part.shape));
  }
  const std::uint64_t bits = entry.opaque_size ? *entry.opaque_size * 8 : entry.dtype.bits();
  if (bits == 0 || std::ranges::count(part.shape, 0) != 0)
    return {{{0}, entry.offset, {1}, 0, {1}}};
  // Gathered rows and broadcast sources can outgrow what holds them.
  to_bytes(std::accumulate(part.shape.begin(), part.shape.end(), std::int64_t{1}, product), bits);
  const bool in_bytes = view.strides_in_bytes && !view.strides.empty();
  if (bits == 4 && in_bytes) return plan_move_of_pairs(entry, part, view);

  Move move = {{.span_offset = view.offset, .rows = part.rows}, {bits / 8, entry.swaps}};
  if (view.dtype != entry.dtype) move.transform.cast = {entry.dtype, view.dtype};
  Placement& placement = move.placement;
  placement.file_offset = entry.offset + static_cast<std::uint64_t>(to_bytes(part.first, bits));
  const Shape strides = view.strides.empty() ? dense_strides(part.shape) : view.strides;
  for (std::size_t axis = 0; axis < part.shape.size(); ++axis) {
    if (part.shape[axis] == 1 && (axis != 0 || part.rows.empty())) continue;
    placement.shape.push_back(part.shape[axis]);
    placement.file_strides.push_back(part.strides[axis]);
    placement.span_strides.push_back(part.shape[axis] == 1 ? 0 : strides[axis]);
  }

  const bool packed = bits % 8 != 0;
  if (packed && in_bytes) base::fail("the strides of {}-bit elements cannot be bytes", bits);
  const std::int64_t run = packed ? take_run(placement) : 1;
  for (std::int64_t& stride : placement.file_strides) stride = to_bytes(stride, bits);
  for (std::int64_t& stride : placement.span_strides) {
    if (!in_bytes) stride = to_bytes(stride, packed ? bits : move.size_in_memory() * 8);
  }
  if (packed) {
    placement.shape.push_back(to_bytes(run, bits));
    placement.file_strides.push_back(1);
    placement.span_strides.push_back(1);
    move.transform.element_size = 1;
  }
  return move;
}

}  // namespace headrace::formats
