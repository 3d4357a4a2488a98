#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <list>
#include <map>
#include <span>
#include <string>

#include "storage/backend.hpp"

namespace headrace::storage::local {

/// A file with the contents that it had at one time. It holds nothing open.
struct FileVersion {
  Identity identity;
  std::uint64_t size = 0;
  std::int64_t modified_seconds = 0;
  std::int64_t modified_nanoseconds = 0;

  static FileVersion of(const struct stat& status);
  friend bool operator==(const FileVersion&, const FileVersion&) = default;
};

struct FileRange {
  FileVersion file;
  std::string path;
  Bounds range;
};

/// Ranges of files, joined where they touch, with the files in the order of their arrival. It does
/// no I/O and takes no lock.
class Backlog {
 public:
  static constexpr std::size_t most_files = 16384;
  static constexpr std::size_t most_ranges = 65536;

  bool empty() const noexcept { return files_.empty(); }
  std::uint64_t bytes() const noexcept { return bytes_; }

  /// Returns how many of the bytes are new. Forgets any other version of the file, and the oldest
  /// files if there are too many files or ranges.
  std::uint64_t add(const FileRange& added);
  /// Returns how many of the bytes it held.
  std::uint64_t remove(Identity file, Bounds range);
  /// The same for all of one version of a file.
  std::uint64_t forget(FileVersion file);
  /// Forgets the oldest files until at most `bytes` are left.
  void shrink_to(std::uint64_t bytes);
  /// Removes the start of the oldest file's first range, up to the next multiple of `unit`. The
  /// backlog must not be empty.
  FileRange take(std::uint64_t unit);
  /// How many of the offsets lie in its ranges.
  std::size_t count(const FileVersion& file, std::span<const std::uint64_t> offsets) const;

 private:
  struct File {
    FileVersion version;
    std::string path;
    std::map<std::uint64_t, std::uint64_t> ends;  // Of its ranges, by their starts. Never empty.
  };

  std::list<File> files_;
  std::map<Identity, std::list<File>::iterator> index_;
  std::size_t ranges_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace headrace::storage::local
