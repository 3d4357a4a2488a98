#pragma once

#include <cstdint>

#include "base/machine.hpp"
#include "storage/backend.hpp"

namespace headrace::storage::local {

/// What decides whether a large transfer of an uncached range leaves it in the page cache.
struct CacheFacts {
  bool allowed = false;  ///< By the setting.
  base::MemoryState memory = {};
  std::uint64_t file_size = 0;  ///< Before the transfer.
  bool on_local_disk = false;
  bool is_atomic = false;
  bool can_start_write_back = false;
  /// Whether this process has read most of the range directly, and has not yet warmed it.
  bool was_read = false;
};

/// The largest file that is worth caching, and the most that waits to be warmed.
std::uint64_t cache_limit(base::MemoryState memory);

Caching choose_caching(const Pattern& pattern, const CacheFacts& facts);

}  // namespace headrace::storage::local
