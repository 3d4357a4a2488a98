#pragma once

#include <cstdint>
#include <span>

#include "storage/local/handle.hpp"

// Direct reads are the fastest way to a cold file, but leave it cold. So the process remembers
// their ranges, and threads of its own fetch them into the page cache while no transfer is in
// flight. The threads exist only while there is such work, and nothing waits for them at exit. A
// forked child starts with none.
namespace headrace::storage::local {

/// Remembers a range that was read past the cache, if memory has room. It is warmed only if it is
/// on a local disk: a server's bytes would cost a second download, perhaps for nothing.
void warm_later(const Handle& file, Bounds range);

/// Whether most of these offsets are remembered, and have not been warmed.
bool awaits_warming(const Handle& file, std::span<const std::uint64_t> offsets);

/// Forgets a range, and waits for what is being fetched.
void cancel_warming(Identity file, Bounds range);
void cancel_all_warming();

}  // namespace headrace::storage::local
