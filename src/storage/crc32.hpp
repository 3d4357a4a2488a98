#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

// The CRC-32 of zip archives, for formats. Until one call has succeeded, each throws IoError if
// zlib cannot be opened.
namespace headrace::storage {

/// That of `bytes` behind those whose CRC is `earlier`.
std::uint32_t crc32_of(std::span<const std::byte> bytes, std::uint32_t earlier = 0);

/// That of two neighbouring ranges.
std::uint32_t join_crc32(std::uint32_t first, std::uint32_t second, std::uint64_t second_size);

}  // namespace headrace::storage
