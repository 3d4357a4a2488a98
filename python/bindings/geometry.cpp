#include <algorithm>
#include <utility>
#include <vector>

#include "protocols.hpp"

// Judging an array's shape and strides.
namespace headrace::python {
namespace {

/// Whether the elements leave no gaps, in some order of the axes.
bool is_dense_in_any_order(const Geometry& geometry) {
  std::vector<std::pair<std::int64_t, std::int64_t>> axes;
  for (std::size_t axis = 0; axis < geometry.shape.size(); ++axis) {
    if (geometry.shape[axis] != 1) axes.emplace_back(geometry.strides[axis], geometry.shape[axis]);
  }
  std::ranges::sort(axes);
  std::int64_t expected = geometry.unit;
  for (const auto& [stride, extent] : axes) {
    if (stride != expected) return false;
    expected *= extent;
  }
  return true;
}

/// Whether the elements follow each other with the last index fastest, or else the first.
bool is_dense(const Geometry& geometry, bool row_major) {
  const std::size_t rank = geometry.shape.size();
  std::int64_t expected = geometry.unit;
  for (std::size_t step = 0; step < rank; ++step) {
    const std::size_t axis = row_major ? rank - 1 - step : step;
    if (geometry.shape[axis] != 1 && geometry.strides[axis] != expected) return false;
    expected *= geometry.shape[axis];
  }
  return true;
}

/// For an array that is not row-major.
void require_order(const Geometry& geometry, const Request& request) {
  const bool takes_columns = request.order != Order::row_major || request.layout != nullptr;
  if (takes_columns && is_dense(geometry, false)) return;
  if (!is_dense_in_any_order(geometry)) {
    refuse(request, "is not contiguous: a strided, reversed or broadcast array must be copied");
  }
  if (request.order != Order::any) refuse_order(request);
}

/// The bits from the lowest element to the end of the highest, with the gaps.
std::uint64_t measure_strided(const Geometry& geometry, const Request& request, Layout& layout) {
  layout.element_bits = geometry.element_bits;
  if (geometry.element_bits == 0) return 0;
  // In the unit of the producer's strides.
  std::uint64_t before = 0;
  auto reach = static_cast<std::uint64_t>(geometry.unit);
  bool overflows = false;
  for (std::size_t axis = 0; axis < geometry.shape.size(); ++axis) {
    const std::int64_t stride = geometry.shape[axis] == 1 ? 0 : geometry.strides[axis];
    layout.strides.push_back(stride);
    layout.strides_in_bytes |= stride % geometry.unit != 0;
    std::uint64_t more = 0;
    overflows |= __builtin_mul_overflow(
        stride < 0 ? 1 - geometry.shape[axis] : geometry.shape[axis] - 1, stride, &more);
    overflows |= __builtin_add_overflow(reach, more, &reach);
    if (stride < 0) before += more;
  }
  const std::uint64_t unit_bits = geometry.element_bits / static_cast<std::uint64_t>(geometry.unit);
  if (overflows || __builtin_mul_overflow(reach, unit_bits, &reach) ||
      before * unit_bits % 8 != 0) {
    refuse(request, "has impossible strides");
  }
  if (!layout.strides_in_bytes) {
    for (std::int64_t& stride : layout.strides) stride /= geometry.unit;
  }
  layout.offset = before * unit_bits / 8;
  return reach;
}

}  // namespace

void refuse_order(const Request& request) {
  refuse(request,
         "is not contiguous in row-major order, so its values would be permuted: pass a row-major "
         "array, such as numpy.ascontiguousarray(a) or tensor.contiguous(), or, for the bytes as "
         "they lie in memory, the transpose that is row-major, such as a.T");
}

std::size_t measure(const Geometry& geometry, const Request& request) {
  if (request.layout != nullptr) {
    request.layout->shape.assign(geometry.shape.begin(), geometry.shape.end());
  }
  if (std::ranges::find(geometry.shape, 0) != geometry.shape.end()) return 0;
  std::uint64_t bits = geometry.element_bits;
  for (const std::int64_t extent : geometry.shape) {
    if (extent < 0 || __builtin_mul_overflow(bits, extent, &bits)) {
      refuse(request, "has an impossible shape");
    }
  }
  if (geometry.strides != nullptr && !is_dense(geometry, true)) {
    if (request.any_strides && request.layout != nullptr) {
      bits = measure_strided(geometry, request, *request.layout);
    } else {
      require_order(geometry, request);
    }
    if (request.layout != nullptr) request.layout->row_major = false;
    if (request.permuted != nullptr) *request.permuted = true;
  }
  return bits / 8 + (bits % 8 != 0 ? 1 : 0);
}

}  // namespace headrace::python
