#include <algorithm>

#include "formats/npy/checks.hpp"
#include "formats/npy/header.hpp"
#include "formats/tensors/writer.hpp"

namespace headrace::npy {
namespace {

/// NumPy's rule: the array has no gaps in Fortran order, and is not row-major as well.
bool is_saved_in_fortran_order(const View& array, const Element& element) {
  const Shape& shape = array.shape;
  if (std::ranges::count(shape, 0) != 0 || std::ssize(shape) - std::ranges::count(shape, 1) < 2) {
    return false;
  }
  if (array.strides.size() != shape.size()) return array.fortran_order;
  const Shape dense = formats::dense_strides(shape, /*fortran_order=*/true);
  const auto size = static_cast<std::int64_t>(element.size);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] != 1 && array.strides[axis] != dense[axis] * size) return false;
  }
  return true;
}

void write_file(const Location& location, const View& array, bool has_header, const After& after,
                const tensors::OnProgress& progress) {
  tensors::Contents contents;
  naming("save", location, [&] {
    const Element element = Element::of(array.dtype);
    const tensors::View view = checked_view(array, element);
    const bool fortran_order = has_header && is_saved_in_fortran_order(array, element);
    contents.arrays.emplace_back(entry_of(array.shape, element, fortran_order), view);
    if (!has_header) return;
    if (element.descr.empty()) {
      base::fail("the format has no {}: save it as safetensors, or as integers", element.name());
    }
    // As given, so that fields keep names that are not ASCII without escapes.
    const auto* given = std::get_if<std::string>(&array.dtype);
    contents.header =
        make_header(given != nullptr ? *given : element.descr, array.shape, fortran_order);
  });
  tensors::Writer({&contents, 1}, after, progress).save(contents, location);
}

}  // namespace

void save(const Location& location, const View& array, const After& after,
          const tensors::OnProgress& progress) {
  write_file(location, array, /*has_header=*/true, after, progress);
}

void tofile(const Location& location, const Span& data, const After& after,
            const tensors::OnProgress& progress) {
  tofile_from(location, {data, {static_cast<std::int64_t>(data.size())}, DType()}, after, progress);
}

void tofile_from(const Location& location, const View& array, const After& after,
                 const tensors::OnProgress& progress) {
  write_file(location, array, /*has_header=*/false, after, progress);
}

}  // namespace headrace::npy
