#include "formats/npy/conversion.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "base/bytes.hpp"
#include "base/wait.hpp"
#include "formats/npy/strided.hpp"
#include "headrace/batch.hpp"
#include "headrace/copy.hpp"

namespace headrace::npy {
namespace {

constexpr std::uint64_t most_block_bytes = 32 * MiB;

/// A box of elements that follow each other in what the plan takes.
struct Block {
  std::vector<Axis> axes;
  std::uint64_t size = 0;
  std::uint64_t from = 0;  ///< In what the plan takes.
  std::uint64_t to = 0;    ///< In the transposed array.
};

Block whole_block(const Shape& shape, std::uint64_t element_size) {
  Block block = {.axes = {}, .size = element_size};
  for (const std::int64_t length : shape) {
    block.axes.push_back({.length = static_cast<std::size_t>(length), .to_stride = block.size});
    block.size *= block.axes.back().length;
  }
  std::uint64_t stride = block.size;
  for (Axis& axis : block.axes) axis.from_stride = stride /= axis.length;
  return block;
}

/// Halving the slowest axis that is left keeps each half in one piece.
void split(Block block, std::uint64_t limit, std::vector<Block>& blocks) {
  const auto axis = std::ranges::find_if(block.axes, [](Axis each) { return each.length > 1; });
  if (block.size <= limit || axis == block.axes.end()) return blocks.push_back(std::move(block));
  const std::size_t half = axis->length / 2;
  const std::size_t rest = axis->length - half;
  axis->length = half;
  block.size = half * axis->from_stride;
  split(block, limit, blocks);

  block.from += block.size;
  block.to += half * axis->to_stride;
  axis->length = rest;
  block.size = rest * axis->from_stride;
  split(std::move(block), limit, blocks);
}

Buffer host_bytes(std::uint64_t size) { return Buffer::empty({static_cast<std::int64_t>(size)}); }

/// Host memory that holds one block after another.
class BlockReader {
 public:
  BlockReader(const Conversion& conversion, const After& after)
      : conversion_(conversion), after_(after) {}
  BlockReader(const BlockReader&) = delete;
  BlockReader& operator=(const BlockReader&) = delete;
  ~BlockReader() {
    if (future_) future_->cancel();
  }

  void start(const Block& block) {
    const formats::RangeList list =
        conversion_.plan.excerpt(conversion_.offset, block.from, block.size);
    if (memory_.size() < block.size) memory_ = host_bytes(block.size).span();
    future_ = Batch()
                  .read_ranges(conversion_.file, memory_, {list.offsets, list.sizes})
                  .submit({.after = after_});
  }

  Span finish() const { return memory_.subspan(0, future_->result()); }

 private:
  const Conversion& conversion_;
  const After& after_;
  Span memory_;
  std::optional<Future> future_;
};

}  // namespace

void read_converted(const Conversion& conversion, const Span& out, const After& after) {
  const formats::SlicePlan& plan = conversion.plan;
  const Element& element = conversion.element;
  std::vector<Block> blocks;
  split(whole_block(plan.shape(), element.size), plan.excerpt_bytes(most_block_bytes), blocks);

  const bool assembles = conversion.transposes && out.context();
  const Span target = assembles ? host_bytes(out.size()).span() : out;
  std::array<BlockReader, 2> readers = {{{conversion, after}, {conversion, after}}};
  readers[0].start(blocks.front());
  for (std::size_t index = 0; index < blocks.size(); ++index) {
    base::check_interrupt();
    if (index + 1 < blocks.size()) readers[(index + 1) % 2].start(blocks[index + 1]);
    const Block& block = blocks[index];
    const Span bytes = readers[index % 2].finish();
    element.make_native(bytes.data(), block.size / element.size);
    if (conversion.transposes) {
      copy_strided(target.data() + block.to, bytes.data(), block.axes, element.size);
    } else {
      copy(target.subspan(block.from, block.size), bytes, after);
    }
  }
  if (assembles) copy(out, target, after);
}

}  // namespace headrace::npy
