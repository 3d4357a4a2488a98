#include "storage/local/mapped_io.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/uio.h>

#include <cstring>
#include <shared_mutex>
#include <utility>

#include "base/failure.hpp"
#include "storage/local/file_locks.hpp"

namespace headrace::storage::local {
namespace {

void require_length(const Handle& file, std::uint64_t offset, std::uint64_t end) {
  if (const std::uint64_t size = file.size(); size < end) {
    base::fail<EndOfFile>("cannot read bytes [{}, {}) of '{}': it has shrunk to {} bytes", offset,
                          end, file.location(), size);
  }
}

base::Mapping map(const Handle& file, std::uint64_t offset, std::uint64_t end) {
  require_length(file, offset, end);
  base::Mapping mapping = base::Mapping::of_file(file.fd(), offset, end - offset);
  if (!mapping) base::fail_io(errno, "map", file.location());
  return mapping;
}

[[noreturn]] void fail_absent(const Handle& file, std::uint64_t offset, std::uint64_t end) {
  const int code = errno == ENOMEM ? ENOMEM : EIO;
  require_length(file, offset, end);
  base::fail_io(code, base::format("read bytes [{}, {}) of", offset, end), file.location());
}

/// The kernel copies, so that a page which a truncation has taken away gives false and not SIGBUS.
bool copy_or_fail(std::byte* to, std::byte* from, std::size_t size) {
  const iovec destination = {to, size};
  const iovec source = {from, size};
  const ssize_t copied = process_vm_readv(getpid(), &destination, 1, &source, 1, 0);
  if (copied >= 0 || errno == EFAULT || errno == ENOMEM) return std::cmp_equal(copied, size);
  std::memcpy(to, from, size);  // A sandbox forbids the call.
  return true;
}

}  // namespace

void require_mappable(const std::string& location, bool writes) {
  if (writes) {
    base::fail<UnsupportedOperation>("cannot write '{}' by the mapped route, which only reads",
                                     location);
  }
}

base::Mapping map_present(const Handle& file, std::uint64_t offset, std::uint64_t size) {
  const std::shared_lock lock(size_lock(file.identity()));
  base::Mapping mapping = map(file, offset, offset + size);
  if (!mapping.populate(/*for_writing=*/false)) fail_absent(file, offset, offset + size);
  return mapping;
}

void copy_mapped(const Handle& file, std::span<const Extent> extents, std::byte* base) {
  const auto [start, end] = pages_around(extents);
  const std::shared_lock lock(size_lock(file.identity()));
  const base::Mapping mapping = map(file, start, end);
  for (const Extent& extent : extents) {
    if (!mapping.populate(/*for_writing=*/false, extent.offset - start, extent.size) ||
        !copy_or_fail(extent.in(base), mapping.data() + (extent.offset - start), extent.size)) {
      fail_absent(file, extent.offset, extent.offset + extent.size);
    }
  }
}

Version version_of(const Handle& file, std::uint64_t changes_here) {
  // A network file system would otherwise answer from its cache, for up to a minute.
  struct statx status = {};
  if (statx(file.fd(), "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC,
            STATX_SIZE | STATX_MTIME | STATX_CTIME, &status) != 0) {
    base::fail_io(errno, "inspect", file.location());
  }
  const auto nanoseconds = [](const statx_timestamp& time) {
    return static_cast<std::uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec;
  };
  return {status.stx_size, nanoseconds(status.stx_mtime), changes_here,
          nanoseconds(status.stx_ctime)};
}

}  // namespace headrace::storage::local
