#include "storage/local/write_locks.hpp"

#include <fcntl.h>

#include <algorithm>

#include "base/wait.hpp"
#include "headrace/interrupt.hpp"

namespace headrace::storage::local {
namespace {

struct flock lock_request(Bounds range, short type) {
  const std::uint64_t start = std::min(range.start, lock_shift - 1);
  struct flock request = {};
  request.l_type = type;
  request.l_whence = SEEK_SET;
  request.l_start = static_cast<off_t>(lock_shift + start);
  request.l_len = range.end < lock_shift ? static_cast<off_t>(range.end - start) : 0;
  return request;
}

void take_lock(int fd, Bounds range, short type) {
  // A blocking call could come to wait for an application's lock, perhaps the caller's own.
  const auto settled = [&] {
    struct flock request = lock_request(range, type);
    if (fcntl(fd, F_OFD_SETLK, &request) == 0) return true;
    const bool is_held = errno == EAGAIN || errno == EACCES || errno == EINTR;
    return !is_held || fcntl(fd, F_OFD_GETLK, &request) != 0 ||
           (request.l_type != F_UNLCK && static_cast<std::uint64_t>(request.l_start) < lock_shift);
  };
  if (settled()) return;
  const InterruptScope uninterruptible({});
  base::poll_until(settled);
}

void drop_lock(int fd, Bounds range) {
  if (range.start >= range.end) return;
  struct flock request = lock_request(range, F_UNLCK);
  fcntl(fd, F_OFD_SETLK, &request);
}

}  // namespace

WriteLocks::Held WriteLocks::share(Bounds range) const { return {*this, range, F_RDLCK}; }

WriteLocks::Held WriteLocks::hold_alone(Bounds range) const { return {*this, range, F_WRLCK}; }

WriteLocks::Held::Held(const WriteLocks& locks, Bounds range, short type)
    : locks_(locks), range_(range) {
  if (!locks_.needed_) return;
  State& state = *locks_.state_;
  std::unique_lock lock(state.mutex);
  const int fd = locks_.fd(state);
  state.held.insert(std::ranges::upper_bound(state.held, range.start, {}, &Bounds::start), range);
  lock.unlock();
  take_lock(fd, range, type);
}

// The kernel joins the ranges of one opening, so this leaves locked what other threads still need.
WriteLocks::Held::~Held() {
  if (!locks_.needed_) return;
  State& state = *locks_.state_;
  const std::lock_guard lock(state.mutex);
  state.held.erase(std::ranges::find(state.held, range_));
  const int fd = locks_.birthplace_.is_this_process() ? locks_.file_.fd() : state.reopened.get();
  std::uint64_t from = range_.start;
  for (const Bounds other : state.held) {
    drop_lock(fd, {from, std::min(other.start, range_.end)});
    from = std::max(from, other.end);
  }
  drop_lock(fd, {from, range_.end});
}

int WriteLocks::fd(State& state) const {
  if (birthplace_.is_this_process()) return file_.fd();
  if (!state.reopened) state.reopened = file_.reopen(O_RDWR);
  return state.reopened.get();
}

}  // namespace headrace::storage::local
