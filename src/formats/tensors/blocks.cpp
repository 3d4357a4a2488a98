#include "formats/tensors/blocks.hpp"

#include "base/bytes.hpp"

namespace headrace::tensors {
namespace {

constexpr std::uint64_t driver_unit = 2 * MiB;
constexpr std::uint64_t alignment = 256;
constexpr std::uint64_t most_wasted = 32 * MiB;

// The driver itself puts smaller ones side by side.
bool is_rounded(std::uint64_t size) { return size > driver_unit / 2; }

std::uint64_t waste_of(std::uint64_t size) { return base::align_up(size, driver_unit) - size; }

}  // namespace

Blocks::Blocks(const LoadOptions& options, std::span<const TensorInfo> kept_together)
    : device_(options.device), allocator_(options.allocator) {
  if (device_.kind != MemoryKind::device || allocator_ != nullptr) return;
  std::uint64_t total = 0;
  std::uint64_t waste = 0;
  for (const TensorInfo& tensor : kept_together) {
    total += tensor.nbytes;
    if (is_rounded(tensor.nbytes)) waste += waste_of(tensor.nbytes);
  }
  if (waste > most_wasted) tolerance_ = most_wasted / static_cast<double>(total);
}

std::vector<Buffer> Blocks::allocate(std::span<const TensorInfo> tensors) const {
  const auto shares = [&](const TensorInfo& tensor) {
    return tolerance_ < 1 && is_rounded(tensor.nbytes);
  };
  const auto next_block = [&](std::span<const TensorInfo> rest) {
    std::uint64_t size = 0;
    for (const TensorInfo& tensor : rest) {
      if (!shares(tensor)) continue;
      size += base::align_up(tensor.nbytes, alignment);
      if (static_cast<double>(waste_of(size)) <= tolerance_ * static_cast<double>(size)) break;
    }
    return Buffer::empty({static_cast<std::int64_t>(size)}, {.device = device_}).span();
  };

  std::vector<Buffer> buffers;
  Span block;
  std::uint64_t used = 0;
  for (const TensorInfo& tensor : tensors) {
    if (!shares(tensor)) {
      buffers.push_back(Buffer::empty(tensor.shape, {tensor.dtype, device_, allocator_}));
      continue;
    }
    if (used == block.size()) {
      block = next_block(tensors.subspan(buffers.size()));
      used = 0;
    }
    buffers.push_back(Buffer::view(block.subspan(used, tensor.nbytes), tensor.shape, tensor.dtype));
    used += base::align_up(tensor.nbytes, alignment);
  }
  return buffers;
}

}  // namespace headrace::tensors
