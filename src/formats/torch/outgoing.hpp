#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "formats/move.hpp"
#include "headrace/span.hpp"
#include "headrace/tensors.hpp"

namespace headrace::torch::saving {

/// Memory that goes into a file as one range.
struct Source {
  /// Borrows the memory.
  explicit Source(const Span& bytes);
  /// The same in row-major order. Throws InvalidArgument if the view does not suit its memory.
  explicit Source(const tensors::View& view);

  Span span;
  std::uint64_t size = 0;
  /// Null if the span holds the bytes just as the file will. Its file's side starts at 0.
  std::unique_ptr<const formats::Move> strided = {};
  std::uint64_t offset = 0;  ///< In the file.
  /// The places in the file's text that are to get its CRC-32. All lie behind it in the file.
  std::vector<std::size_t> crc_places = {};
};

/// A file that is yet to be written: ranges of memory, and the text that fills the gaps.
struct Outgoing {
  std::vector<Source> sources;  ///< Ascending. None is empty.
  std::string text;
  std::uint64_t source_bytes = 0;

  std::uint64_t size() const noexcept { return source_bytes + text.size(); }
  /// Puts it behind all that is there, unless it is empty.
  void append(Source source);
};

/// Stores the lowest bytes of a number, with the lowest first.
void put_number(char* place, std::uint64_t value, std::size_t bytes) noexcept;

}  // namespace headrace::torch::saving
