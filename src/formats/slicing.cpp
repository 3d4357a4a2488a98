#include "formats/slicing.hpp"

#include <algorithm>

#include "base/failure.hpp"

namespace headrace {
namespace formats {
namespace {

/// The positions that one slice takes.
struct Axis {
  std::int64_t start = 0;
  std::int64_t count = 0;
  std::int64_t step = 1;
  bool kept = true;
};

Axis resolve(const Slice& slice, std::int64_t length, std::size_t dimension) {
  if (slice.kind == Slice::Kind::index) {
    const std::int64_t index = slice.start.value_or(0);
    if (index < -length || index >= length) {
      base::fail("index {} is out of range for dimension {}, of length {}", index, dimension,
                 length);
    }
    return {.start = index < 0 ? index + length : index, .count = 1, .kept = false};
  }
  if (slice.step == 0) base::fail("a slice's step cannot be zero");
  const bool forward = slice.step > 0;
  const std::int64_t lowest = forward ? 0 : -1;
  const std::int64_t highest = lowest + length;
  const auto place = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + length : *given, lowest, highest) : otherwise;
  };
  const std::int64_t start = place(slice.start, forward ? lowest : highest);
  const std::int64_t stop = place(slice.stop, forward ? highest : lowest);
  if (forward ? stop <= start : stop >= start) return {};
  return {start, (stop - start + (forward ? -1 : 1)) / slice.step + 1, slice.step};
}

std::vector<Axis> resolve(const Shape& shape, const Slices& slices) {
  std::vector<Axis> axes;
  for (const Slice& slice : expand(slices, shape.size())) {
    const std::int64_t length = shape[axes.size()];
    if (length < 0) base::fail("a shape cannot have the negative length {}", length);
    axes.push_back(resolve(slice, length, axes.size()));
  }
  return axes;
}

Shape shape_of(const std::vector<Axis>& axes) {
  Shape shape;
  for (const Axis& axis : axes) {
    if (axis.kept) shape.push_back(axis.count);
  }
  return shape;
}

/// Returns the destination's strides in bits, followed by its reach.
std::vector<std::uint64_t> memory_steps(const Shape& shape, std::uint64_t element_bits,
                                        const Shape& strides) {
  const auto refuse = [&] {
    base::fail(
        "the destination, of shape {} and strides {}, is transposed, reversed, broadcast or "
        "strided within its rows: only gaps between rows are allowed, so load the tensor into new "
        "memory and copy it",
        describe(shape), describe(strides));
  };
  if (!strides.empty() && strides.size() != shape.size()) refuse();
  std::vector<std::uint64_t> steps(shape.size());
  std::uint64_t reach = element_bits;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    std::uint64_t& step = steps[axis] = reach;
    if (!strides.empty() && (__builtin_mul_overflow(strides[axis], element_bits, &step) ||
                             step < reach || (axis + 1 == shape.size() && step != reach))) {
      refuse();
    }
    std::uint64_t more = 0;
    if (__builtin_mul_overflow(shape[axis] - 1, step, &more) ||
        __builtin_add_overflow(reach, more, &reach)) {
      refuse();
    }
  }
  steps.push_back(reach);
  return steps;
}

}  // namespace

std::string describe(const Shape& shape) {
  std::string text;
  for (const std::int64_t extent : shape)
    text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return base::format("({}{})", text, shape.size() == 1 ? "," : "");
}

Slices expand(const Slices& slices, std::size_t rank) {
  const auto is_ellipsis = [](const Slice& slice) { return slice.kind == Slice::Kind::ellipsis; };
  Slices all = slices;
  const auto gap = std::find_if(all.begin(), all.end(), is_ellipsis) - all.begin();
  if (std::erase_if(all, is_ellipsis) > 1) base::fail("only one slice can be an ellipsis");
  if (all.size() > rank) base::fail("{} slices are too many for {} dimensions", all.size(), rank);
  all.insert(all.begin() + gap, rank - all.size(), Slice{});
  return all;
}

SlicePlan::SlicePlan(const Shape& shape, std::uint64_t element_bits, const Slices& slices,
                     const Shape& strides) {
  const std::vector<Axis> axes = resolve(shape, slices);
  shape_ = shape_of(axes);
  if (element_bits == 0 || std::find(shape_.begin(), shape_.end(), 0) != shape_.end()) return;
  const std::vector<std::uint64_t> steps = memory_steps(shape_, element_bits, strides);
  const auto bytes = [&](std::uint64_t bits) {
    if (bits % 8 != 0) base::fail("the part splits a byte of {}-bit elements", element_bits);
    return bits / 8;
  };

  std::uint64_t start = 0;
  std::uint64_t run = element_bits;
  std::uint64_t pitch = element_bits;
  count_ = 1;
  for (std::size_t i = axes.size(), kept = shape_.size(); i-- > 0;) {
    const Axis& axis = axes[i];
    const auto count = static_cast<std::uint64_t>(axis.count);
    if (axis.kept) --kept;
    if (count > 1) {
      const auto step = static_cast<std::uint64_t>(axis.step);
      const std::uint64_t distance = (axis.step > 0 ? step : -step) * pitch;
      if (loops_.empty() && axis.step > 0 && distance == run && steps[kept] == run) {
        run *= count;
      } else {
        loops_.push_back(
            {count, axis.step > 0 ? bytes(distance) : -bytes(distance), bytes(steps[kept])});
        count_ *= count;
      }
    }
    start += static_cast<std::uint64_t>(axis.start) * pitch;
    pitch *= static_cast<std::uint64_t>(shape[i]);
  }
  start_ = bytes(start);
  range_bytes_ = bytes(run);
  reach_ = bytes(steps.back());
}

RangeList SlicePlan::ranges(std::uint64_t file_offset, std::uint64_t first,
                            std::uint64_t count) const {
  RangeList list;
  if (count == 0) return list;
  list.offsets.reserve(count);
  list.span_offsets.reserve(count);
  list.sizes.assign(count, range_bytes_);

  std::uint64_t in_file = file_offset + start_;
  std::uint64_t in_memory = 0;
  std::vector<std::uint64_t> turns;
  for (const Loop& loop : loops_) {
    turns.push_back(first % loop.count);
    first /= loop.count;
    in_file += turns.back() * loop.file_step;
    in_memory += turns.back() * loop.memory_step;
  }
  while (list.offsets.size() < count) {
    list.offsets.push_back(in_file);
    list.span_offsets.push_back(in_memory);
    for (std::size_t i = 0; i < loops_.size(); ++i) {
      const Loop& loop = loops_[i];
      in_file += loop.file_step;
      in_memory += loop.memory_step;
      if (++turns[i] < loop.count) break;
      turns[i] = 0;
      in_file -= loop.count * loop.file_step;
      in_memory -= loop.count * loop.memory_step;
    }
  }
  return list;
}

RangeList SlicePlan::excerpt(std::uint64_t file_offset, std::uint64_t from,
                             std::uint64_t size) const {
  if (size == 0) return {};
  const std::uint64_t first = from / range_bytes_;
  const std::uint64_t last = (from + size - 1) / range_bytes_;
  RangeList list = ranges(file_offset, first, last - first + 1);
  const std::uint64_t skipped = from % range_bytes_;
  list.sizes.back() = from + size - last * range_bytes_;
  list.sizes.front() -= skipped;
  list.offsets.front() += skipped;
  list.span_offsets.clear();
  return list;
}

std::uint64_t SlicePlan::excerpt_bytes(std::uint64_t most) const noexcept {
  constexpr std::uint64_t most_ranges = std::uint64_t{1} << 17U;
  return range_bytes_ > most / most_ranges ? most : range_bytes_ * most_ranges;
}

}  // namespace formats

Shape sliced_shape(const Shape& shape, const Slices& slices) {
  return formats::shape_of(formats::resolve(shape, slices));
}

}  // namespace headrace
