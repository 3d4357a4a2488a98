#include "headrace/record_batch.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "formats/arrow/export.hpp"
#include "formats/arrow/import.hpp"
#include "formats/arrow/relocation.hpp"
#include "headrace/event.hpp"
#include "headrace/stream.hpp"

namespace headrace {

using columnar::Access;

RecordBatch detail::ArrowAccess::batch(const Schema& schema, ArrowNode root, const Place& place) {
  return {schema, std::make_shared<const ArrowNode>(std::move(root)), place};
}

RecordBatch RecordBatch::from_arrow(const Schema& schema, ArrowArray* array) {
  return Access::batch(schema, columnar::Import(schema, array).finish(), {});
}

RecordBatch RecordBatch::from_arrow(const Schema& schema, ArrowDeviceArray* array) {
  if (array == nullptr) base::fail("an Arrow array is missing");
  columnar::Owned taken(&array->array);
  const MemoryKind kind = columnar::memory_kind(array->device_type);
  if (kind == MemoryKind::pageable) return from_arrow(schema, &taken.value);

  columnar::Import import(schema, &taken.value, {}, /*in_cuda=*/true);
  // Host memory may come without a device's number.
  const auto number = static_cast<int>(std::clamp<std::int64_t>(array->device_id, 0, INT32_MAX));
  const std::optional<Context> known = import.context();
  const Context context = known ? *known : Device(number).context();
  if (array->sync_event != nullptr) {
    const Event ready = Event::wrap(*static_cast<CUevent_st**>(array->sync_event), context);
    if (kind == MemoryKind::device) {
      Stream::legacy(context).wait(ready);
    } else {
      ready.synchronize();
    }
  }
  return Access::batch(schema, std::move(import).finish(), {kind, context});
}

RecordBatch RecordBatch::copy_to(const ArrowOptions& options) const {
  return columnar::copy_batches(schema_, {this, 1}, options).batches().front();
}

std::int64_t RecordBatch::num_rows() const noexcept { return root_->length; }
std::size_t RecordBatch::num_columns() const noexcept { return root_->children.size(); }

Column RecordBatch::column(std::size_t index) const {
  if (index >= num_columns()) {
    base::fail("there is no column {} in a record batch of {} columns", index, num_columns());
  }
  const auto& fields = Access::root(schema_);
  return Access::column({fields, &fields->children[index]}, {root_, &root_->children[index]},
                        place_);
}

Column RecordBatch::column(std::string_view name) const {
  return column(columnar::find_column(schema_, name));
}

}  // namespace headrace
