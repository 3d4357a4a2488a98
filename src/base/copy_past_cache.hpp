#pragma once

#include <cstddef>

namespace headrace::base {

/// `memcpy` for bytes that a device is going to read, and no core. It writes straight to memory
/// where it can, which spares fetching the destination's old contents and leaves the cache alone.
void copy_past_cache(std::byte* to, const std::byte* from, std::size_t size) noexcept;

}  // namespace headrace::base
