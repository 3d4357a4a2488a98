#pragma once

#include <cstdint>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/fork.hpp"
#include "storage/local/handle.hpp"

namespace headrace::storage::local {

/// A lock on a range of a file that other processes see. A direct write of part of a block rewrites
/// its neighbours, and at the end of the file pads and trims it, so it holds that range alone. All
/// other writes share theirs. Take it inside the size lock, and hold it around system calls only.
///
/// The lock belongs to an opening of the file, so ranges held through one opening must not overlap.
/// It is not taken where the file system has none, or an application has locked the whole file.
class RangeLock {
 public:
  enum class Kind : std::uint8_t { shared, alone };

  /// `fd` may be -1, for no lock. A range that ends at `base::max_file_size` has no end.
  RangeLock(int fd, Bounds range, Kind kind);
  RangeLock(const RangeLock&) = delete;
  RangeLock& operator=(const RangeLock&) = delete;
  ~RangeLock();

 private:
  int fd_;
  Bounds range_;
};

/// The opening through which a file's range locks are taken.
class WriteLocks {
 public:
  /// None are taken unless they are `needed`.
  WriteLocks(const Handle& file, bool needed) : file_(file), needed_(needed) {}
  WriteLocks(const WriteLocks&) = delete;
  WriteLocks& operator=(const WriteLocks&) = delete;
  ~WriteLocks() { in_child_.destroy(); }

  bool needed() const noexcept { return needed_; }
  RangeLock share(Bounds range) const { return {fd(), range, RangeLock::Kind::shared}; }
  RangeLock hold_alone(Bounds range) const { return {fd(), range, RangeLock::Kind::alone}; }

 private:
  int fd() const;

  const Handle& file_;
  bool needed_;
  base::Birthplace birthplace_;
  // Locks taken through an inherited opening would not keep parent and child apart.
  struct Reopened {
    std::once_flag once;
    base::Descriptor descriptor = base::Descriptor();
  };
  mutable base::PerProcess<Reopened> in_child_;
};

}  // namespace headrace::storage::local
