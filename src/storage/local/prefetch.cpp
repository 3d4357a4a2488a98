#include "storage/local/prefetch.hpp"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>

#include "base/fork.hpp"
#include "storage/local/write_locks.hpp"

namespace headrace::storage::local {
namespace {

// The kernel cuts each piece of advice to the device's read-ahead, which is this much by default.
constexpr std::uint64_t most_advised = 128 * KiB;

}  // namespace

bool is_locked(const base::Descriptor& file) {
  struct flock probe = {};
  probe.l_type = F_WRLCK;
  probe.l_whence = SEEK_SET;
  probe.l_len = static_cast<off_t>(lock_shift);
  return fcntl(file.get(), F_OFD_GETLK, &probe) == 0 && probe.l_type != F_UNLCK;
}

Prefetch::Prefetch(const FileRange& wanted) : start_(wanted.range.start), rest_(wanted.range) {
  // By name first, so that nothing else is opened, and any wait for the disk holds up no fork.
  struct stat status = {};
  if (stat(wanted.path.c_str(), &status) != 0 || FileVersion::of(status) != wanted.file) return;

  // A child would hold the file, and so its space and its mount, for as long as it lives.
  const base::ForkGuard no_fork;
  base::Descriptor file(::open(wanted.path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!file) return;
  if (fstat(file.get(), &status) == 0 && FileVersion::of(status) == wanted.file) {
    mapping_ = base::Mapping::of_file(file.get(), start_, rest_.end - start_);
  }
  // Without the second, a fault would read ahead.
  for (const int advice : {MADV_DONTFORK, MADV_RANDOM}) {
    if (mapping_ && madvise(mapping_.data(), mapping_.size(), advice) != 0) mapping_ = {};
  }
  if (is_locked(file)) {
    mapping_ = {};
    locked_ = std::move(file);
  }
}

void Prefetch::advance() {
  const std::uint64_t block = base::huge_page_size;
  const std::uint64_t end = std::min(rest_.end, base::align_down(rest_.start, block) + block);
  const std::uint64_t at = rest_.start - start_;
  const std::uint64_t size = end - rest_.start;
  std::byte* const data = mapping_.data() + at;

  // One fault then reads the whole block, as one huge page where the file system has those. That
  // takes a third of the CPU time of the single pages which the advice below brings.
  const bool is_huge = size == block && madvise(data, size, MADV_HUGEPAGE) == 0;
  bool works = !is_huge || mapping_.populate(false, at, 1);
  for (std::uint64_t done = 0; works && done < size; done += most_advised) {
    works = madvise(data + done, std::min(most_advised, size - done), MADV_WILLNEED) == 0;
  }
  works = works && mapping_.populate(false, at + size - 1, 1);
  // Mapped pages count as the process's own memory, and cannot be evicted.
  madvise(data, size, MADV_DONTNEED);
  if (works) {
    rest_.start = end;
  } else {
    mapping_ = {};
  }
}

}  // namespace headrace::storage::local
