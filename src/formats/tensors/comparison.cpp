#include "formats/tensors/comparison.hpp"

#include <algorithm>
#include <cstring>

#include "base/bytes.hpp"
#include "base/wait.hpp"
#include "formats/transfers.hpp"

namespace headrace::tensors {
namespace {

// A whole number of elements of any type.
constexpr std::uint64_t most_compared_at_once = 32 * MiB;

/// Reads the elements that belong in memory from its byte `from` on, as far as `out` reaches.
void read_window(formats::Transfers& transfers, const Location& location, formats::Move move,
                 std::uint64_t from, const Span& out) {
  Placement& placement = move.placement;
  const std::uint64_t end = placement.span_offset + move.memory_bytes();
  if (end <= from || placement.span_offset >= from + out.size()) return;
  if (placement.span_offset >= from && end <= from + out.size()) {
    placement.span_offset -= from;
    return transfers.read(location, move, out, {});
  }
  // Halving the first axis that is left keeps each half in one piece of memory.
  std::size_t axis = 0;
  while (placement.shape[axis] == 1) ++axis;
  for (formats::Move& half : move.halves(axis)) {
    read_window(transfers, location, std::move(half), from, out);
  }
}

}  // namespace

bool have_same_bytes(const StoredPart& one, const StoredPart& other) {
  const std::uint64_t total = one.move.memory_bytes();
  const std::uint64_t step = std::min(total, most_compared_at_once);
  const Span memory = Buffer::empty({static_cast<std::int64_t>(2 * step)}).span();
  for (std::uint64_t from = 0; from < total; from += step) {
    base::check_interrupt();
    const std::uint64_t size = std::min(step, total - from);
    formats::Transfers transfers;
    read_window(transfers, one.location, one.move, from, memory.subspan(0, size));
    read_window(transfers, other.location, other.move, from, memory.subspan(step, size));
    transfers.finish({});
    if (std::memcmp(memory.data(), memory.data() + step, size) != 0) return false;
  }
  return true;
}

}  // namespace headrace::tensors
