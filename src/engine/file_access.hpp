#pragma once

#include <cstdint>

#include "headrace/file.hpp"
#include "headrace/span.hpp"
#include "storage/backend.hpp"

// What a format needs of a File beyond its public interface.
namespace headrace::engine {

/// Throws what a read would if the file is closed, or its mode forbids reading.
void require_readable(const File& file);

storage::Identity identity_of(const File& file);

/// The first `size` bytes as a read-only mapping, which the result owns. Empty if the storage
/// cannot be mapped.
Span map_lazily(const File& file, std::uint64_t size);

}  // namespace headrace::engine
