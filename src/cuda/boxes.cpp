#include "cuda/boxes.hpp"

#include <array>
#include <cstring>

#include "base/counters.hpp"
#include "cuda/context_state.hpp"
#include "cuda/kernels/tiles.hpp"

namespace headrace::cuda {
namespace {

constexpr unsigned threads_per_tile = 256;

unsigned count_tiles(const Box& box) {
  Tile tile;
  return shape_tile(box, tile);
}

}  // namespace

void write_box_table(std::span<const Box> boxes, std::byte* table) {
  std::size_t blocks = boxes.size();
  for (Box box : boxes) {
    box.first_block = static_cast<U32>(blocks);
    blocks += count_tiles(box) - 1;
    std::memcpy(table, &box, sizeof box);
    table += sizeof box;
  }
}

std::size_t count_blocks(std::span<const Box> boxes) {
  std::size_t blocks = 0;
  for (const Box& box : boxes) blocks += count_tiles(box);
  return blocks;
}

void launch_boxes(Context context, CUstream stream, CUdeviceptr table, std::size_t count,
                  std::size_t blocks, CUdeviceptr slot, bool gather) {
  if (count == 0) return;
  auto boxes = static_cast<unsigned>(count);
  unsigned direction = gather ? 1 : 0;
  std::array<void*, 4> arguments = {&table, &boxes, &slot, &direction};
  check(driver().LaunchKernel(detail::ContextState::of(context).kernels.move_boxes,
                              static_cast<unsigned>(blocks), 1, 1, threads_per_tile, 1, 1, 0,
                              stream, arguments.data(), nullptr),
        "launch the kernel that converts arrays");
  ++base::counters().kernel_launches;
}

}  // namespace headrace::cuda
