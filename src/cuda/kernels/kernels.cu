// The library's kernels. They are one module, because loading one waits for every running kernel.
// Each `table` and `slot` is pinned host memory, reached over the link.

#include "move_segments.hpp"
#include "move_tile.hpp"

using namespace headrace::cuda;

// One block for each segment.
extern "C" __attribute__((global)) void headrace_move_segments(const Segment* table,
                                                               unsigned char* slot,
                                                               unsigned gather) {
  const Segment segment = table[__nvvm_read_ptx_sreg_ctaid_x()];
  auto* device = reinterpret_cast<unsigned char*>(segment.address);
  unsigned char* staged = slot + segment.at;
  move_bytes(gather != 0 ? staged : device, gather != 0 ? device : staged, segment.size,
             static_cast<unsigned>(__nvvm_read_ptx_sreg_tid_x()),
             static_cast<unsigned>(__nvvm_read_ptx_sreg_ntid_x()));
}

// One block for each tile.
extern "C" __attribute__((global)) void headrace_move_boxes(const Box* table, unsigned count,
                                                            unsigned char* slot, unsigned gather) {
  __attribute__((shared)) Box box;
  __attribute__((shared)) Tile tile;
  __attribute__((shared, aligned(word_bytes))) unsigned char shared[shared_bytes];
  const auto block = static_cast<unsigned>(__nvvm_read_ptx_sreg_ctaid_x());
  const auto thread = static_cast<unsigned>(__nvvm_read_ptx_sreg_tid_x());
  const auto threads = static_cast<unsigned>(__nvvm_read_ptx_sreg_ntid_x());

  // These threads are of one warp, so that each of their reads crosses the link once.
  TileNumber number = {};
  if (thread < sizeof(Box) / sizeof(Word8)) {
    number = tile_of_block(table, count, block);
    reinterpret_cast<Word8*>(&box)[thread] =
        reinterpret_cast<const Word8*>(table + number.box)[thread];
  }
  __syncthreads();
  if (thread == 0) {
    shape_tile(box, tile);
    place_tile(box, number.tile, slot, gather != 0, tile);
  }
  __syncthreads();

  if (gather != 0) {
    move_elements<true>(box, tile, shared, thread, threads);
    __syncthreads();
    move_rows<true>(box, tile, slot, shared, thread, threads);
  } else {
    move_rows<false>(box, tile, slot, shared, thread, threads);
    __syncthreads();
    move_elements<false>(box, tile, shared, thread, threads);
  }
}
