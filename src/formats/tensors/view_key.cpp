#include "formats/tensors/view_key.hpp"

#include <algorithm>

#include "formats/slicing.hpp"

namespace headrace::tensors {

std::optional<ViewKey> key_of(const View& view) {
  if (std::ranges::find(view.shape, 0) != view.shape.end()) return {};
  return ViewKey(view.span.data() + view.offset, view.shape,
                 view.strides.empty() ? formats::dense_strides(view.shape) : view.strides,
                 view.strides_in_bytes, view.dtype.name());
}

}  // namespace headrace::tensors
