#include "engine/stages/slot_copy.hpp"

#include <algorithm>
#include <cstring>

#include "base/failure.hpp"
#include "cuda/boxes.hpp"
#include "cuda/scatter.hpp"

namespace headrace::engine {
namespace {

constexpr std::uint32_t least_for_copy_engine = 128 * KiB;
constexpr std::size_t least_for_kernel = 3;
// A block of the kernel waits on the link for most of its time, so segments are shared among
// several.
constexpr std::uint32_t row_bytes = 16 * KiB;
static_assert(2 * sizeof(Segment) * least_for_copy_engine / row_bytes <= segment_cost);

bool is_short(const Segment& segment) { return segment.size < least_for_copy_engine; }

std::size_t rows_for(const Task& task, std::size_t least_segments) {
  std::size_t segments = 0;
  std::size_t rows = 0;
  for (const Segment& segment : task.segments) {
    if (!is_short(segment)) continue;
    ++segments;
    rows += (segment.size + row_bytes - 1) / row_bytes;
  }
  return segments >= least_segments ? rows : 0;
}

std::size_t table_offset(const Task& task) { return base::align_up(task.filled, sizeof(Segment)); }

}  // namespace

SlotCopy::SlotCopy(const Task& task, const SlotView& slot, Context context)
    : task_(task), slot_(slot), context_(context), rows_(rows_for(task, least_for_kernel)) {
  const bool fits = table_offset(task) + rows_ * sizeof(Segment) <= slot.size;
  if (rows_ != 0 && !(fits && slot.device != 0 && cuda::has_scatter_kernel(context))) rows_ = 0;
}

std::size_t SlotCopy::table_bytes(const Task& task) {
  return (rows_for(task, 0) * sizeof(Segment)) + (task.boxes.size() * sizeof(cuda::Box));
}

bool SlotCopy::is_for_copy_engines(const Task& task) {
  return !task.segments.empty() && task.payload >= task.segments.size() * least_for_copy_engine;
}

void SlotCopy::write_table() const {
  if (!task_.boxes.empty()) cuda::write_box_table(task_.boxes, slot_.host + table_offset(task_));
  if (rows_ == 0) return;
  std::byte* next = slot_.host + table_offset(task_);
  for (const Segment& segment : task_.segments) {
    if (!is_short(segment)) continue;
    for (std::uint32_t done = 0; done < segment.size; done += row_bytes, next += sizeof(Segment)) {
      const Segment row = {segment.address + done, segment.at + done,
                           std::min(row_bytes, segment.size - done)};
      std::memcpy(next, &row, sizeof row);
    }
  }
}

void SlotCopy::queue(CUstream stream) const {
  const cuda::Driver& calls = cuda::driver();
  const bool upload = task_.direction == Direction::read;
  if (!task_.boxes.empty()) {
    if (slot_.device == 0)
      throw OutOfMemory(
          "a GPU can only cast or rearrange through pinned memory, and none can be had");
    if (!cuda::has_scatter_kernel(context_)) {
      base::fail<UnsupportedOperation>(
          "the driver has refused the kernel that casts and rearranges");
    }
    cuda::launch_boxes(context_, stream, slot_.device + table_offset(task_), task_.boxes.size(),
                       cuda::count_blocks(task_.boxes), slot_.device, /*gather=*/!upload);
  }
  for (const Segment& segment : task_.segments) {
    if (rows_ != 0 && is_short(segment)) continue;
    std::byte* staged = slot_.host + segment.at;
    cuda::check(upload ? calls.MemcpyHtoDAsync(segment.address, staged, segment.size, stream)
                       : calls.MemcpyDtoHAsync(staged, segment.address, segment.size, stream),
                upload ? "copy to the GPU" : "copy from the GPU");
  }
  if (rows_ != 0) {
    cuda::launch_scatter(context_, stream, slot_.device + table_offset(task_), rows_, slot_.device,
                         /*gather=*/!upload);
  }
}

}  // namespace headrace::engine
