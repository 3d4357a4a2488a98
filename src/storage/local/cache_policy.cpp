#include "storage/local/cache_policy.hpp"

#include <algorithm>

namespace headrace::storage::local {
namespace {

// A file takes one buffered writer at a time, who is not much faster than a disk. Unless the disk
// works meanwhile, a sync of this much would take as long again.
constexpr std::uint64_t least_written_through = 32 * MiB;

// By default the kernel begins to hold writers back when 15% of the available memory is dirty, and
// from there on direct writes are faster.
std::uint64_t dirty_limit(base::MemoryState memory) { return memory.available / 8; }

}  // namespace

// The other half is left to the application's growth, and to what others have cached.
std::uint64_t cache_limit(base::MemoryState memory) { return memory.available / 2; }

Caching choose_caching(const Pattern& pattern, const CacheFacts& facts) {
  const std::uint64_t size = std::max(facts.file_size, pattern.bytes);
  if (!facts.allowed || size > cache_limit(facts.memory)) return Caching::never;
  if (pattern.direction == Direction::read) {
    return facts.was_read ? Caching::at_once : Caching::afterwards;
  }
  // An atomic write is synced at once, and a client sends a server what it holds on closing.
  if (facts.is_atomic || !facts.on_local_disk) return Caching::never;
  if (facts.memory.dirty + pattern.bytes > dirty_limit(facts.memory)) return Caching::never;
  if (size < least_written_through) return Caching::at_once;
  return facts.can_start_write_back ? Caching::write_through : Caching::never;
}

}  // namespace headrace::storage::local
