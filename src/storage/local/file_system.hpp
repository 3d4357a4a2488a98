#pragma once

#include <string>

namespace headrace::storage::local {

/// Whether the file system of `fd` has no storage but the page cache.
bool lives_in_memory(int fd);

/// Whether the file system of `fd` may be served by another machine or by a program. Keeps `errno`.
bool is_shared(int fd);

/// Whether the file system of `fd` is neither shared nor in memory.
bool is_on_local_disk(int fd);

/// Whether `sync_file_range` reaches the pages of `fd`. On overlayfs it does nothing.
bool can_start_write_back(int fd);

/// The type of the file system of `fd` as `mount` shows it, or "unknown".
std::string file_system_name(int fd);

/// Whether the file system of `fd` lies on an NVMe drive, or on an array of them.
bool is_on_nvme(int fd);

}  // namespace headrace::storage::local
