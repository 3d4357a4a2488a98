#pragma once

#include <cstdint>
#include <string>

#include "storage/local/handle.hpp"
#include "storage/local/write_locks.hpp"

namespace headrace::storage::local {

/// A second opening of a file with O_DIRECT, or the reason why there is none.
class DirectIo {
 public:
  DirectIo(const Handle& file, const WriteLocks& locks, bool writes);

  bool available() const noexcept { return static_cast<bool>(descriptor_); }
  /// -1 if it is not.
  int fd() const noexcept { return descriptor_.get(); }
  /// The `errno` value and the words of the refusal.
  int refusal_code() const noexcept { return refusal_code_; }
  const std::string& refusal() const noexcept { return refusal_; }
  /// The alignment of offsets, sizes and addresses. At least a page, so that direct and buffered
  /// I/O never meet within one.
  std::uint32_t block() const noexcept { return block_; }

  /// From an aligned offset to an aligned address with room for whole blocks.
  void read(std::uint64_t offset, std::byte* to, std::size_t size) const;
  /// Whole, aligned blocks.
  void write_blocks(std::uint64_t offset, const std::byte* from, std::size_t size) const;
  /// Bytes within one block, from any address. Keeps the rest of the block and the file's size.
  void write_within_block(std::uint64_t offset, const std::byte* from, std::size_t size) const;

  /// For after a file has had `size`: moving the end of a file to or from within a block makes the
  /// kernel clear the rest of that block through the page cache. This drops the page again.
  void uncache_end(std::uint64_t size) const;

 private:
  void refuse(int code, std::string words);
  bool write_exactly(std::uint64_t offset, const std::byte* from, std::size_t size) const;
  void rewrite(std::uint64_t offset, const std::byte* from, std::size_t size) const;

  const Handle& file_;
  const WriteLocks& locks_;
  bool is_shared_ = false;
  base::Descriptor descriptor_;
  std::uint32_t block_ = 0;
  int refusal_code_ = 0;
  std::string refusal_;
};

}  // namespace headrace::storage::local
