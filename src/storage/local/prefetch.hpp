#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "base/mapping.hpp"
#include "storage/local/backlog.hpp"

namespace headrace::storage::local {

/// Brings a range of a file into the page cache, and nothing around it. It copies no byte, and
/// holds the file by a mapping that a forked child does not inherit.
class Prefetch {
 public:
  /// `wanted` starts on a page. Fails if its path no longer leads to that version of the file, or
  /// if anybody has a lock on the file.
  explicit Prefetch(const FileRange& wanted);

  bool failed() const noexcept { return !mapping_; }
  /// What has not been fetched.
  Bounds rest() const noexcept { return rest_; }
  /// Fetches up to the next multiple of 2 MiB, and waits for it.
  void advance();

  /// Closing any descriptor of a file ends all of a process's `fcntl` locks on it. So that of a
  /// locked file is left open, and the caller must keep it until `is_locked` says no.
  base::Descriptor take_locked() noexcept { return std::move(locked_); }

 private:
  std::uint64_t start_;
  Bounds rest_;
  base::Mapping mapping_;
  base::Descriptor locked_;
};

/// Whether any process has an `fcntl` lock on the bytes of the file.
bool is_locked(const base::Descriptor& file);

}  // namespace headrace::storage::local
