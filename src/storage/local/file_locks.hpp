#pragma once

#include <pthread.h>

#include <cstdint>
#include <mutex>

#include "storage/backend.hpp"

namespace headrace::storage::local {

// The locks belong to the process and are found by a file's identity, so they also cover two
// direct openings of one file; write_locks.hpp has those between processes. They are held around
// system calls only, never while waiting for a GPU.

/// Lets a waiting writer in ahead of new readers, which std::shared_mutex does not promise.
class SizeLock {
 public:
  void lock() noexcept { pthread_rwlock_wrlock(&lock_); }
  void unlock() noexcept { pthread_rwlock_unlock(&lock_); }
  void lock_shared() noexcept { pthread_rwlock_rdlock(&lock_); }
  void unlock_shared() noexcept { unlock(); }

 private:
  pthread_rwlock_t lock_ = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
};

/// Shared by all I/O on a file, and exclusive while the file is cut or its last block is padded.
SizeLock& size_lock(Identity file);

/// Held, inside the size lock, while part of a block is rewritten.
std::mutex& block_lock(Identity file, std::uint64_t block_number);

}  // namespace headrace::storage::local
