#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "storage/local/handle.hpp"

namespace headrace::storage::local {

// These read nothing, and give no answer where the kernel would not tell the truth.

/// How many of the pages that hold these ascending offsets are cached.
std::optional<std::size_t> count_cached(const Handle& file, std::span<const std::uint64_t> offsets);

/// How many of `count` pages from page number `first` are cached.
std::optional<std::uint64_t> count_cached_pages(int fd, std::uint64_t first, std::uint64_t count);

/// Whether these offsets can be read without waiting. It works where the kernel hides residency,
/// but a miss starts reading that page into the cache.
std::optional<bool> readable_at_once(int fd, std::span<const std::uint64_t> offsets);

}  // namespace headrace::storage::local
