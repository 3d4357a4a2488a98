#include "storage/local/write_locks.hpp"

#include <fcntl.h>

#include "base/wait.hpp"
#include "headrace/interrupt.hpp"

namespace headrace::storage::local {
namespace {

// The locks lie this far beyond the bytes that they stand for, clear of an application's own.
constexpr std::uint64_t lock_shift = std::uint64_t{1} << 62;

struct flock lock_request(Bounds range, short type) {
  const std::uint64_t start = std::min(range.start, lock_shift - 1);
  struct flock request = {};
  request.l_type = type;
  request.l_whence = SEEK_SET;
  request.l_start = static_cast<off_t>(lock_shift + start);
  request.l_len = range.end < lock_shift ? static_cast<off_t>(range.end - start) : 0;
  return request;
}

}  // namespace

RangeLock::RangeLock(int fd, Bounds range, Kind kind) : fd_(fd), range_(range) {
  if (fd_ < 0) return;
  // A blocking call could come to wait for an application's lock, perhaps the caller's own.
  const auto settled = [&] {
    struct flock request = lock_request(range, kind == Kind::shared ? F_RDLCK : F_WRLCK);
    if (fcntl(fd, F_OFD_SETLK, &request) == 0) return true;
    const bool is_held = errno == EAGAIN || errno == EACCES || errno == EINTR;
    if (is_held && fcntl(fd, F_OFD_GETLK, &request) == 0 &&
        (request.l_type == F_UNLCK || static_cast<std::uint64_t>(request.l_start) >= lock_shift)) {
      return false;
    }
    fd_ = -1;
    return true;
  };
  if (settled()) return;
  const InterruptScope uninterruptible({});
  base::poll_until(settled);
}

RangeLock::~RangeLock() {
  if (fd_ < 0) return;
  struct flock request = lock_request(range_, F_UNLCK);
  fcntl(fd_, F_OFD_SETLK, &request);
}

int WriteLocks::fd() const {
  if (!needed_) return -1;
  if (birthplace_.is_this_process()) return file_.fd();
  Reopened& own = *in_child_;
  std::call_once(own.once, [&] { own.descriptor = file_.reopen(O_RDWR); });
  return own.descriptor.get();
}

}  // namespace headrace::storage::local
