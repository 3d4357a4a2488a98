#include "dictionaries.hpp"

#include <arrow/buffer.h>

#include <algorithm>

namespace headrace::arrow {
namespace {

bool same_bytes(const std::shared_ptr<::arrow::Buffer>& left,
                const std::shared_ptr<::arrow::Buffer>& right) {
  if (!left || !right) return left == right;
  return left->size() == right->size() &&
         (left->size() == 0 || left->address() == right->address());
}

bool same_memory(const std::shared_ptr<::arrow::ArrayData>& left,
                 const std::shared_ptr<::arrow::ArrayData>& right) {
  if (!left || !right) return left == right;
  return left->length == right->length && left->offset == right->offset &&
         std::ranges::equal(left->buffers, right->buffers, same_bytes) &&
         std::ranges::equal(left->child_data, right->child_data, same_memory) &&
         same_memory(left->dictionary, right->dictionary);
}

}  // namespace

::arrow::ArrayDataVector with_same_dictionaries(::arrow::ArrayDataVector arrays,
                                                const ::arrow::ArrayDataVector& last) {
  for (std::size_t index = 0; index < std::min(arrays.size(), last.size()); ++index) {
    auto& data = arrays[index];
    if (!data->dictionary && data->child_data.empty()) continue;
    data = data->Copy();
    if (same_memory(data->dictionary, last[index]->dictionary)) {
      data->dictionary = last[index]->dictionary;
    }
    data->child_data = with_same_dictionaries(data->child_data, last[index]->child_data);
  }
  return arrays;
}

}  // namespace headrace::arrow
