#pragma once

#include <filesystem>

#include "base/descriptor.hpp"

namespace headrace::safetensors {

/// Waits for other saves into a folder, and keeps later ones waiting, as far as its file system has
/// locks. An InterruptScope may end the wait.
///
/// A lock on the folder itself holds only within one machine on NFS, Lustre and FUSE, which pass
/// on only the locks of files. So it takes both that and one on a hidden file in the folder.
class SaveLock {
 public:
  explicit SaveLock(const std::filesystem::path& folder);
  SaveLock(const SaveLock&) = delete;
  SaveLock& operator=(const SaveLock&) = delete;
  ~SaveLock();

 private:
  /// Closing is not enough to unlock if the process has forked meanwhile.
  struct Held {
    Held() = default;
    Held(const Held&) = delete;
    Held& operator=(const Held&) = delete;
    ~Held() { release(); }

    /// Returns whether the file system gave the lock.
    bool take(base::Descriptor opened);
    void release() noexcept;

    base::Descriptor descriptor;
  };

  std::filesystem::path file_path_;
  Held folder_;
  Held file_;
};

}  // namespace headrace::safetensors
