#pragma once

// Files for tests, made and inspected without the library and out of sight of an IoHook.

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "support/bytes.hpp"

namespace headrace::test {

/// Holds every Folder of a run, under TMPDIR or else /var/tmp, which unlike /tmp is on a disk.
class ScratchRoot {
 public:
  ScratchRoot();
  ScratchRoot(const ScratchRoot&) = delete;
  ScratchRoot& operator=(const ScratchRoot&) = delete;
  ~ScratchRoot();

 private:
  std::string owned_;
};

using Names = std::vector<std::string>;

/// The running test's folder. A fresh process that the test starts gets the same one.
class Folder {
 public:
  Folder();
  /// On the file system of `parent` instead.
  explicit Folder(const std::filesystem::path& parent);
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::string& path() const { return path_; }
  std::string path(const std::string& name) const { return path_ + "/" + name; }
  /// Creates or overwrites a file, which is then in the page cache, and returns its path.
  std::string put(const std::string& name, ByteView bytes) const;
  /// The same, but leaves none of it in the page cache.
  std::string put_uncached(const std::string& name, ByteView bytes) const;
  /// Sorted, hidden ones included.
  Names names() const;

 private:
  std::string path_;
};

/// Whether a Folder's file system takes O_DIRECT and keeps its files outside the page cache.
bool have_direct();
bool is_tmpfs(const std::string& path);

Bytes read_file(const std::string& path);
Bytes read_at(const std::string& path, std::uint64_t offset, std::size_t size);
/// Into a file that exists. Writing past its end leaves a hole.
void write_at(const std::string& path, std::uint64_t offset, ByteView bytes);

std::uint64_t cached_pages(const std::string& path);
void drop_pages(const std::string& path);

}  // namespace headrace::test
