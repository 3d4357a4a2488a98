#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "base/bytes.hpp"
#include "headrace/stream.hpp"
#include "memory/staging_block.hpp"

namespace headrace::memory {

/// Equal for one stream only. A default stream's handle means another in each context, or thread.
struct StreamIdentity {
  CUcontext context = nullptr;
  CUstream handle = nullptr;
  std::thread::id thread = {};

  friend bool operator==(const StreamIdentity&, const StreamIdentity&) = default;
};

/// How far a stream-ordered transfer has come, for those that are to have its memory next.
struct BufferUse {
  std::uint64_t serial = 0;
  StreamIdentity stream;
  std::atomic<bool> queued = false;   ///< All its work is in its stream.
  std::atomic<bool> arrived = false;  ///< Its stream has reached it.
  std::atomic<bool> ended = false;
};

/// The pinned memory of a stream-ordered transfer. Its addresses go into the stream at submission,
/// so it is assigned then, and never by waiting: when none is free, the transfer is given memory
/// that earlier ones hold, and must leave it alone until they have ended.
struct StreamLease {
  std::vector<SlotView> buffers;
  /// Two zeroed counters, `counter_spacing` apart, that are this transfer's alone.
  SlotView counters;
  std::shared_ptr<BufferUse> use;
  std::vector<std::shared_ptr<const BufferUse>> predecessors;
};

inline constexpr std::size_t counter_spacing = 64;
inline constexpr std::uint64_t stream_cell_bytes = MiB;

/// Follows the `staging_bytes` setting, freeing what no longer fits once it is idle.
void set_stream_budget(std::uint64_t staging_bytes);

/// `size` is a power of two from a cell to a block, and `count` of them fit the stream share. Gives
/// fewer buffers rather than wait for another stream, and nothing if the driver refuses to pin. The
/// context is the stream's, and `end_lease` must follow.
std::optional<StreamLease> lease_for(const Stream& stream, std::size_t count, std::size_t size);

/// Once its predecessors have ended, and neither the host nor the GPU will touch its memory again.
/// Never calls CUDA.
void end_lease(const StreamLease& lease);

}  // namespace headrace::memory
