#include "storage/remote/fetches.hpp"

#include <algorithm>

#include "base/bytes.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::uint64_t smallest_request = MiB;
// Longer ones would save few round trips, and leave a transfer waiting for its slowest connection.
constexpr std::uint64_t largest_request = 8 * MiB;
// One connection could move megabytes during a round trip. But hundreds share the network, and
// each request's part of that is about this.
constexpr std::uint64_t widest_gap = 256 * KiB;

// A server that limits its connections usually allows this many, or a multiple. It serves the
// requests in rounds of as many, and each round costs a round trip.
constexpr std::uint64_t usual_limit = 8;
// Fewer would leave a server without a limit with too few connections.
constexpr std::uint64_t fewest_rounds = 3;
// At 30 ms and 100 MB/s, rounds of these take a tenth longer than those of the largest requests.
constexpr std::uint64_t cautious_request = 6 * MiB;

}  // namespace

std::size_t width_for_unknown_server(std::uint64_t total) {
  constexpr std::uint64_t round_bytes = usual_limit * cautious_request;
  return usual_limit * std::max(fewest_rounds, (total + round_bytes - 1) / round_bytes);
}

FetchLimits FetchLimits::suiting(std::uint64_t total, unsigned connections,
                                 std::uint64_t task_bytes) {
  // Rounded up, or a few requests would be left over for a round trip of their own.
  const std::uint64_t share = base::align_up((total + connections - 1) / connections, 64 * KiB);
  return {task_bytes != 0 ? task_bytes : std::clamp(share, smallest_request, largest_request),
          widest_gap};
}

FetchLimits FetchLimits::none() { return {base::max_file_size, base::max_file_size}; }

std::vector<Fetch> plan_fetches(std::span<const Piece> pieces, const FetchLimits& limits) {
  std::vector<Fetch> fetches;
  const auto joins = [&](const Fetch& fetch, std::uint64_t offset) {
    // After a long piece was cut, the next may lie before the last request.
    return offset >= fetch.offset && offset - fetch.offset < limits.bytes &&
           offset - fetch.offset <= fetch.size + limits.gap;
  };
  for (Piece piece : pieces) {
    while (piece.size != 0) {
      if (fetches.empty() || !joins(fetches.back(), piece.offset)) {
        fetches.push_back({.offset = piece.offset});
      }
      Fetch& fetch = fetches.back();
      const std::uint64_t at = piece.offset - fetch.offset;
      const std::uint64_t taken = std::min(piece.size, limits.bytes - at);
      fetch.pieces.push_back({piece.offset, taken, piece.address, piece.entry});
      fetch.size = std::max(fetch.size, at + taken);
      piece = rest_of(piece, taken);
    }
  }
  return fetches;
}

}  // namespace headrace::storage::remote
