#include "formats/safetensors/comparison.hpp"

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/wait.hpp"
#include "headrace/batch.hpp"

namespace headrace::safetensors {
namespace {

constexpr std::uint64_t most_compared_at_once = 32 * MiB;

void read_excerpt(Batch& batch, const StoredPart& part, std::uint64_t from, const Span& out) {
  const formats::RangeList list = part.plan.excerpt(part.offset, from, out.size());
  batch.read_ranges(part.location, out, {list.offsets, list.sizes});
}

}  // namespace

bool have_same_bytes(const StoredPart& one, const StoredPart& other) {
  const std::uint64_t total = one.plan.nbytes();
  const std::uint64_t step =
      other.plan.excerpt_bytes(one.plan.excerpt_bytes(std::min(total, most_compared_at_once)));
  const Span memory = Buffer::empty({static_cast<std::int64_t>(2 * step)}).span();
  for (std::uint64_t from = 0; from < total; from += step) {
    base::check_interrupt();
    const std::uint64_t size = std::min(step, total - from);
    Batch batch;
    read_excerpt(batch, one, from, memory.subspan(0, size));
    read_excerpt(batch, other, from, memory.subspan(step, size));
    batch.submit().result();
    if (std::memcmp(memory.data(), memory.data() + step, size) != 0) return false;
  }
  return true;
}

}  // namespace headrace::safetensors
