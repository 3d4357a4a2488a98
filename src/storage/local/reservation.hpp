#pragma once

#include "storage/local/handle.hpp"
#include "storage/local/write_locks.hpp"

// Room on the disk for a range that is about to be written.
namespace headrace::storage::local {

/// Takes the blocks, and leaves the file's size. Throws IoError if there is no room, having kept
/// none. Does nothing where the file system cannot reserve.
void reserve_blocks(const Handle& file, const WriteLocks& locks, Bounds range);

/// Makes the file reach the end of a range whose blocks are reserved.
void extend_over(const Handle& file, const WriteLocks& locks, Bounds range);

/// Frees the blocks of a range that nothing has been written to.
void give_back_blocks(const Handle& file, const WriteLocks& locks, Bounds range) noexcept;

}  // namespace headrace::storage::local
