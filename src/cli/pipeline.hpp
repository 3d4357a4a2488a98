#pragma once

#include <cstdint>
#include <functional>
#include <optional>

#include "headrace/file.hpp"

namespace headrace::cli {

// Together they bound the memory, and keep some dozens of requests in flight.
inline constexpr std::uint64_t kChunkBytes = std::uint64_t{16} << 20U;
inline constexpr std::size_t kChunks = 16;

/// Takes the bytes at an offset. Returns the write, unless it is done already.
using Sink = std::function<std::optional<Future>(const Span& bytes, std::uint64_t offset)>;

/// Reads the first `size` bytes ahead into a ring of buffers, and gives them to `sink` in ascending
/// order, as object stores need. `waiting` is told the bytes moved now and then and at the end, and
/// what it throws stops the copy.
void pump(const File& from, std::uint64_t size, const Sink& sink,
          const std::function<void(std::uint64_t moved)>& waiting);

}  // namespace headrace::cli
