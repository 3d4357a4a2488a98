#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "formats/torch/outgoing.hpp"

namespace headrace::torch::saving {

/// Puts the bytes of a file together in host memory, a block at a time and in order. The CRCs are
/// taken from the blocks, and put into the file's text.
class Assembler {
 public:
  /// The sources must be ready.
  explicit Assembler(Outgoing& file) : file_(file) {}

  /// Fills `block` with the next bytes. It must not end within an element of a strided source.
  void fill(const Span& block);

 private:
  /// As much of a source as one thread sums at a time.
  struct Slice {
    const Source* source = nullptr;
    std::uint64_t from = 0;  ///< In the source.
    std::uint64_t size = 0;
    std::byte* place = nullptr;
    std::uint32_t crc = 0;
  };

  std::span<const Source> sources_before(std::uint64_t end);
  std::vector<Slice> fetch(std::span<const Source> sources, const Span& block) const;
  static void copy_and_sum(Slice& slice);
  void note_crc(const Slice& slice);
  void put_text(std::byte* from, const std::byte* to);

  Outgoing& file_;
  std::uint64_t position_ = 0;
  std::size_t first_source_ = 0;  // The first that may have bytes left.
  std::size_t text_used_ = 0;
  std::uint32_t crc_ = 0;  // Of the latest source, as far as it has been noted.
};

}  // namespace headrace::torch::saving
