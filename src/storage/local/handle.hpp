#pragma once

#include <sys/stat.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "base/descriptor.hpp"
#include "storage/backend.hpp"
#include "storage/local/file_system.hpp"

namespace headrace::storage::local {

/// Throws InvalidArgument for a name that the system would cut short at a null character, and
/// for a URL.
void check_name(const std::string& location);

/// Throws IoError for the route of URLs.
void require_local(Route route, const std::string& location);

/// A descriptor of a regular file, whose failures name the file and the range.
class Handle {
 public:
  /// Throws IoError for anything but a regular file.
  Handle(base::Descriptor descriptor, std::string path, std::string location);
  static Handle open_for_reading(const std::string& path);

  int fd() const noexcept { return descriptor_.get(); }
  const std::string& location() const noexcept { return location_; }
  Identity identity() const noexcept { return identity_; }
  /// Asked for only once: ext4 answers by adding up counters under locks that all its files share.
  FileSystem file_system() const;
  struct stat status() const;
  std::uint64_t size() const { return static_cast<std::uint64_t>(status().st_size); }

  /// Another opening of the same file, whatever has happened to its name. Empty on failure.
  base::Descriptor reopen(int flags) const;

  /// Reads through `fd`, an opening of this file, until `size` bytes have come or the file ends,
  /// and returns how many came. Each request is whole `block`s, so `size` is rounded up in memory.
  std::size_t read_some(int fd, std::uint64_t offset, std::byte* to, std::size_t size,
                        std::size_t block = 1) const;
  /// The same, but throws EndOfFile rather than come short.
  void read(int fd, std::uint64_t offset, std::byte* to, std::size_t size,
            std::size_t block = 1) const;
  void write(int fd, std::uint64_t offset, const std::byte* from, std::size_t size,
             std::size_t block = 1) const;
  void resize(std::uint64_t size) const;

 private:
  [[noreturn]] void fail_write(int code, std::uint64_t offset, std::size_t size) const;
  [[noreturn]] void fail(int code, const char* verb, std::uint64_t offset, std::size_t size) const;

  base::Descriptor descriptor_;
  std::string path_;
  std::string location_;
  Identity identity_;
  mutable std::uint32_t magic_ = 0;  // Accessed atomically. A std::atomic could not be moved.
};

/// Opens without waiting for the other end of a pipe. Empty on failure, with `errno` set.
base::Descriptor open_descriptor(int folder, const std::string& path, int flags);

/// The name by which an open descriptor can be opened again or linked.
std::string descriptor_path(int fd);

/// Throws IoError unless `mode`, from `stat`, is that of a regular file.
void require_regular(unsigned mode, const std::string& location);

}  // namespace headrace::storage::local
