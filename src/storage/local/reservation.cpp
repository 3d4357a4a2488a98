#include "storage/local/reservation.hpp"

#include <fcntl.h>
#include <sys/statfs.h>

#include <shared_mutex>

#include "base/failure.hpp"
#include "storage/local/file_locks.hpp"
#include "storage/local/file_system.hpp"

namespace headrace::storage::local {
namespace {

constexpr std::uint64_t stat_block_bytes = 512;

int allocate(const Handle& file, int mode, Bounds range) {
  return base::retrying([&] {
    return fallocate(file.fd(), mode, static_cast<off_t>(range.start),
                     static_cast<off_t>(range.end - range.start));
  });
}

[[noreturn]] void refuse_room(int code, const Handle& file, Bounds range) {
  base::fail_io(code, base::format("write bytes [{}, {}) of", range.start, range.end),
                file.location());
}

/// Writes work without it, so only a want of room is an error.
void allocate_if_possible(const Handle& file, int mode, Bounds range) {
  if (allocate(file, mode, range) == 0) return;
  if (errno == ENOSPC || errno == EDQUOT || errno == EFBIG) refuse_room(errno, file, range);
}

std::uint64_t bytes_held(const struct stat& status) {
  return static_cast<std::uint64_t>(status.st_blocks) * stat_block_bytes;
}

// Trying would fill the disk for a moment, and fail other programs' writes. Only these file systems
// are sure to count exactly, and to compress nothing.
bool surely_lacks_room(const Handle& file, Bounds range) {
  struct statfs system = {};
  if (!file.file_system().is_ext4_or_xfs() || fstatfs(file.fd(), &system) != 0) return false;
  const std::uint64_t free = system.f_bfree * static_cast<std::uint64_t>(system.f_bsize);
  return range.end - range.start > free &&
         range.end - range.start - free > bytes_held(file.status());
}

}  // namespace

void reserve_blocks(const Handle& file, const WriteLocks& locks, Bounds range) {
  if (surely_lacks_room(file, range)) refuse_room(ENOSPC, file, range);
  try {
    const std::shared_lock lock(size_lock(file.identity()));
    allocate_if_possible(file, FALLOC_FL_KEEP_SIZE, range);
  } catch (const IoError&) {
    give_back_blocks(file, locks, range);
    throw;
  }
}

void extend_over(const Handle& file, const WriteLocks& locks, Bounds range) {
  const std::shared_lock lock(size_lock(file.identity()));
  const auto others = locks.share(range);
  allocate_if_possible(file, 0, range);
}

void give_back_blocks(const Handle& file, const WriteLocks& locks, Bounds range) noexcept {
  const int fd = file.fd();
  const std::lock_guard lock(size_lock(file.identity()));
  const auto others = locks.hold_alone({0, base::max_file_size});
  struct stat status = {};
  if (fstat(fd, &status) != 0) return;
  const auto size = static_cast<std::uint64_t>(status.st_size);

  // Blocks that are reserved but not written count as a hole.
  const std::uint64_t end = std::min(range.end, size);
  for (std::uint64_t at = range.start; at < end;) {
    const off_t hole = lseek(fd, static_cast<off_t>(at), SEEK_HOLE);
    if (hole < 0 || static_cast<std::uint64_t>(hole) >= end) break;
    const off_t data = lseek(fd, hole, SEEK_DATA);
    if (data < 0 ? errno != ENXIO : data == hole) break;
    at = data < 0 ? end : std::min(end, static_cast<std::uint64_t>(data));
    allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
             {static_cast<std::uint64_t>(hole), at});
  }

  if (range.end <= size) return;
  allocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
           {std::max(range.start, size), range.end});
  // ext4 punches nothing beyond the end, but frees it all when the file is cut to its own size. On
  // a shared file system that size may be out of date.
  if (file.file_system().is_shared() || fstat(fd, &status) != 0 || bytes_held(status) == 0) return;
  base::retrying([&] { return ftruncate(fd, status.st_size); });
}

}  // namespace headrace::storage::local
