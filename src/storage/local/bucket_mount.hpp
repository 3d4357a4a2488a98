#pragma once

#include <string>
#include <string_view>

// A bucket that is mounted through FUSE looks like a disk, but serves each opening of a file by one
// request. A read that jumps costs a new request, a write that jumps fails, and renaming a file is
// a copy or impossible.
namespace headrace::storage::local {

/// For the type of a FUSE file system, as `mount` shows it. Several of the programs that mount
/// buckets give no name, so this is true of all but those known to gain from parallel access.
bool may_be_bucket(std::string_view fuse_type);

/// Whether the file or folder `fd` is on such a file system.
bool is_on_bucket_mount(int fd);

/// Throws if the folder `fd` is on one that cannot rename. Finds out with a small file, once for
/// each mount that can.
void require_renames(int folder, const std::string& location);

/// Throws if `code`, from a rename in the folder `fd`, means that the mount has no such operation.
void explain_refused_rename(int code, int folder, const std::string& location);

}  // namespace headrace::storage::local
