#pragma once

#include <cstdint>

#include "base/machine.hpp"

namespace headrace::storage::local {

/// `base::memory_state` as it was a moment ago: a batch asks for each of its files.
base::MemoryState recent_memory();

/// Counts a write as dirty before it begins, so that the files of a batch cannot all claim the same
/// room.
void expect_dirty(std::uint64_t bytes);

}  // namespace headrace::storage::local
