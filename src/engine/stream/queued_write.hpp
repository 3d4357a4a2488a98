#pragma once

#include <cstdint>
#include <utility>

#include "storage/backend.hpp"

namespace headrace::engine {

/// While it lives, it announces a write that waits in a stream, so that a read queued behind it can
/// count on its bytes. That holds through any opening of the file.
class QueuedWrite {
 public:
  QueuedWrite(storage::Identity file, std::uint64_t end);
  QueuedWrite(const QueuedWrite&) = delete;
  QueuedWrite& operator=(const QueuedWrite&) = delete;
  ~QueuedWrite();

  /// 0 if no write to the file is queued.
  static std::uint64_t furthest_end(storage::Identity file);

 private:
  std::pair<storage::Identity, std::uint64_t> entry_;
};

}  // namespace headrace::engine
