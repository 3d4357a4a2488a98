#pragma once

#include <mutex>
#include <vector>

#include "base/descriptor.hpp"
#include "base/fork.hpp"
#include "storage/local/handle.hpp"

namespace headrace::storage::local {

/// The locks lie this far beyond the bytes that they stand for, clear of an application's own.
inline constexpr std::uint64_t lock_shift = std::uint64_t{1} << 62;

/// Locks on ranges of a file that other processes see. A direct write of part of a block rewrites
/// its neighbours, and at the end of the file pads and trims it, so it holds that range alone. All
/// other writes share theirs. Take them inside the size lock, and around system calls only.
///
/// They belong to one opening of the file, and so do not keep its threads apart: a range that is
/// held alone must overlap no other of that opening. None is taken where the file system has no
/// locks, or an application has locked the whole file.
class WriteLocks {
 public:
  class [[nodiscard]] Held {
   public:
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held();

   private:
    friend WriteLocks;
    Held(const WriteLocks& locks, Bounds range, short type);

    const WriteLocks& locks_;
    Bounds range_;
  };

  /// None are taken unless they are `needed`.
  WriteLocks(const Handle& file, bool needed) : file_(file), needed_(needed) {}
  WriteLocks(const WriteLocks&) = delete;
  WriteLocks& operator=(const WriteLocks&) = delete;
  ~WriteLocks() { state_.destroy(); }

  /// A range that ends at `base::max_file_size` has no end.
  Held share(Bounds range) const;
  Held hold_alone(Bounds range) const;

 private:
  struct State {
    std::mutex mutex;
    std::vector<Bounds> held;  // By their starts.
    // In a forked child: locks through the inherited opening would be the parent's too.
    base::Descriptor reopened = base::Descriptor();
  };

  /// With the mutex held.
  int fd(State& state) const;

  const Handle& file_;
  bool needed_;
  base::Birthplace birthplace_;
  mutable base::PerProcess<State> state_;
};

}  // namespace headrace::storage::local
