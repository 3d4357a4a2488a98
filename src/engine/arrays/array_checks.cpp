#include "engine/arrays/array_checks.hpp"

#include <algorithm>
#include <bit>

#include "base/failure.hpp"

namespace headrace::engine {
namespace {

/// The bytes before and from an array's element of indices 0, as far as they stay below a limit.
class Reach {
 public:
  Reach(std::uint64_t offset, std::uint64_t element_size, std::uint64_t limit)
      : before_(offset), after_(limit - std::min(offset, limit)), fits_(offset <= limit) {
    use(after_, 1, element_size);
  }

  void add(std::uint64_t last_index, std::int64_t stride) {
    const auto bits = static_cast<std::uint64_t>(stride);
    stride < 0 ? use(before_, last_index, -bits) : use(after_, last_index, bits);
  }
  bool fits() const { return fits_; }

 private:
  void use(std::uint64_t& room, std::uint64_t count, std::uint64_t size) {
    fits_ = fits_ && (size == 0 || count <= room / size);
    if (fits_) room -= count * size;
  }

  std::uint64_t before_;  // The room that is left on either side.
  std::uint64_t after_;
  bool fits_;
};

std::uint64_t last_index(std::int64_t length) { return static_cast<std::uint64_t>(length) - 1; }

void check_transform(const Transform& transform) {
  std::uint64_t end = 0;
  for (const auto& [offset, width, count] : transform.swaps) {
    if (width < 2 || width > 16 || !std::has_single_bit(width)) {
      base::fail("words to swap have 2, 4, 8 or 16 bytes, not {}", width);
    }
    if (offset < end || offset > transform.element_size || count == 0 ||
        count > (transform.element_size - offset) / width) {
      base::fail("the words to swap must ascend, within an element of {} bytes",
                 transform.element_size);
    }
    end = offset + (count * width);
  }
  if (!casts(transform)) return;
  if (transform.element_size * 8 != transform.cast->in_file.bits()) {
    base::fail("an element of {} does not have {} bytes", transform.cast->in_file.name(),
               transform.element_size);
  }
  if (!transform.swaps.empty() && transform.swaps.front().width != transform.element_size) {
    base::fail("an element that is cast can only be swapped whole");
  }
  const auto [stored, in_memory] = *transform.cast;
  if (!can_cast(stored, in_memory) && !can_cast(in_memory, stored)) {
    base::fail("there is no cast between {} and {}", stored.name(), in_memory.name());
  }
}

}  // namespace

bool is_empty(const Placement& placement, const Transform& transform) {
  return transform.element_size == 0 || std::ranges::count(placement.shape, 0) != 0;
}

void check_array(const Placement& placement, const Transform& transform) {
  check_transform(transform);
  const auto& [shape, file_offset, file_strides, span_offset, span_strides, rows] = placement;
  if (file_strides.size() != shape.size() || span_strides.size() != shape.size()) {
    base::fail("it has {} dimensions, but {} strides in the file and {} in memory", shape.size(),
               file_strides.size(), span_strides.size());
  }
  if (std::ranges::any_of(shape, [](std::int64_t length) { return length < 0; })) {
    base::fail("a dimension has a negative length");
  }
  if (!rows.empty() &&
      (shape.empty() || static_cast<std::uint64_t>(shape.front()) != rows.size())) {
    base::fail("{} rows are to be gathered, which is not its first dimension", rows.size());
  }
  if (is_empty(placement, transform)) return;

  Reach reach(file_offset, transform.element_size, base::max_file_size);
  std::uint64_t bytes = transform.element_size;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    reach.add(i == 0 && !rows.empty() ? std::ranges::max(rows) : last_index(shape[i]),
              file_strides[i]);
    if (bytes > base::max_file_size / static_cast<std::uint64_t>(shape[i])) {
      base::fail("it has more than 2^63 - 1 bytes");
    }
    bytes *= static_cast<std::uint64_t>(shape[i]);
  }
  if (!reach.fits()) base::fail("it does not lie between the offsets 0 and 2^63 - 1 of the file");
}

Footprint checked_footprint(const Placement& placement, const Transform& transform,
                            storage::Direction direction, const Span& span) {
  const bool reading = direction == storage::Direction::read;
  if (reading && span.read_only()) base::fail("the destination is read-only");
  if (!reading && !placement.rows.empty()) base::fail("rows can only be gathered by a read");
  Footprint footprint = {.address = base::address_of(span.data()) + placement.span_offset,
                         .element_size = transform.element_size,
                         .shape = placement.shape,
                         .strides = placement.span_strides};
  if (casts(transform)) {
    auto [from, to] = *transform.cast;
    footprint.element_size = to.bits() / 8;
    if (!reading) std::swap(from, to);
    if (!can_cast(from, to)) base::fail("there is no cast from {} to {}", from.name(), to.name());
  }
  if (is_empty(placement, transform)) return footprint;

  Reach reach(placement.span_offset, footprint.element_size, span.size());
  for (std::size_t i = 0; i < placement.shape.size(); ++i) {
    reach.add(last_index(placement.shape[i]), placement.span_strides[i]);
  }
  if (!reach.fits()) base::fail("it does not fit in memory of {} bytes", span.size());
  if (reading && overlaps_itself(footprint)) {
    base::fail("several elements of the destination share their memory");
  }
  return footprint;
}

storage::Bounds bounds_of(const Footprint& footprint) {
  storage::Bounds bounds = {footprint.address, footprint.address + footprint.element_size};
  for (std::size_t i = 0; i < footprint.shape.size(); ++i) {
    (footprint.strides[i] < 0 ? bounds.start : bounds.end) +=
        last_index(footprint.shape[i]) * static_cast<std::uint64_t>(footprint.strides[i]);
  }
  return bounds;
}

}  // namespace headrace::engine
