#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "storage/submission.hpp"

namespace headrace::storage::remote {

/// One request for a range, and the pieces that its bytes go to.
struct Fetch {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::vector<Piece> pieces = {};  ///< By ascending offset. They may overlap.
};

struct FetchLimits {
  std::uint64_t bytes = 0;
  std::uint64_t gap = 0;  ///< The most that nobody wants between two pieces of one request.

  /// For a transfer of that many bytes: large enough to repay a round trip, and small enough for
  /// every connection to have one. `task_bytes` is the setting.
  static FetchLimits suiting(std::uint64_t total, unsigned connections, std::uint64_t task_bytes);
  /// One request for everything.
  static FetchLimits none();
};

/// Into how many requests that many bytes are cut for a server that may take hundreds of
/// connections, or only a few. A request that lies in a server's queue cannot be cut anew.
std::size_t width_for_unknown_server(std::uint64_t total);

/// Cuts long pieces and joins near ones. `pieces` ascend, and none is empty. Does no I/O.
std::vector<Fetch> plan_fetches(std::span<const Piece> pieces, const FetchLimits& limits);

}  // namespace headrace::storage::remote
