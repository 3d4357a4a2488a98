#pragma once

#include <cstdint>
#include <exception>
#include <list>
#include <map>
#include <optional>

#include "headrace/file.hpp"

namespace headrace::engine {

/// Ranges of one version of a file, in host memory or on their way there. They do not overlap, and
/// the least recently used make room for new ones. For one thread at a time.
class RangeCache {
 public:
  RangeCache(File file, FileStamp stamp, std::uint64_t capacity);
  RangeCache(const RangeCache&) = delete;
  RangeCache& operator=(const RangeCache&) = delete;
  ~RangeCache();

  /// Where the range that holds `offset` ends, if there is one. It counts as used.
  std::optional<std::uint64_t> end_of_range(std::uint64_t offset);
  /// Where the first range after `offset` starts, or else the file's size.
  std::uint64_t next_start(std::uint64_t offset) const;
  /// Starts reading as much of [start, end) around `offset` as no range holds. None holds `offset`.
  /// Returns where the new range ends.
  std::uint64_t fetch(std::uint64_t start, std::uint64_t offset, std::uint64_t end);
  /// Waits for the range that holds `offset`, and gives its bytes from there on. If its read has
  /// failed, throws that and forgets the range. Once a checksum has failed, it always throws.
  Span bytes_from(std::uint64_t offset);
  /// Reads past the cache. `out` ends within the file.
  void read_through(const Span& out, std::uint64_t offset, const After& after);

 private:
  struct Range {
    std::uint64_t start;
    Span memory;
    std::optional<Future> read;  ///< Until its bytes have been found to be of the right version.

    std::uint64_t end() const noexcept { return start + memory.size(); }
  };
  using Ranges = std::list<Range>;

  Ranges::iterator find(std::uint64_t offset);
  void drop(Ranges::iterator range);
  void require_whole(std::uint64_t read, std::uint64_t wanted) const;

  const File file_;
  const FileStamp stamp_;
  const std::uint64_t capacity_;
  // A checksum fails the read that completes it, but condemns all the others too.
  std::exception_ptr damage_;
  std::uint64_t held_ = 0;
  Ranges ranges_;  // The least recently used first.
  std::map<std::uint64_t, Ranges::iterator> by_start_;
};

}  // namespace headrace::engine
