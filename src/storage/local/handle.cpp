#include "storage/local/handle.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <atomic>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "storage/local/bucket_mount.hpp"
#include "storage/name.hpp"

namespace headrace::storage::local {
namespace {

// A direct transfer resumes at the last whole block, so a short count may bring it no further.
constexpr int most_fruitless_calls = 100;

struct stat status_of(int fd, const std::string& location) {
  struct stat status = {};
  if (fstat(fd, &status) != 0) base::fail_io(errno, "inspect", location);
  return status;
}

}  // namespace

void check_name(const std::string& location) {
  if (const auto null = location.find('\0'); null != std::string::npos) {
    base::fail("the name that begins '{}' contains a null character", location.substr(0, null));
  }
  if (remote::is_url(location)) {
    base::fail<UnsupportedOperation>("cannot use '{}': this needs a local file, not a URL",
                                     remote::shown(location));
  }
}

void require_local(Route route, const std::string& location) {
  if (route != Route::remote) return;
  base::fail_io(EOPNOTSUPP, "open", location, "a path cannot take the route 'remote'");
}

base::Descriptor open_descriptor(int folder, const std::string& path, int flags) {
  const auto attempt = [&](int extra) {
    return base::Descriptor(base::retrying(
        [&] { return openat(folder, path.c_str(), flags | O_CLOEXEC | O_NOCTTY | extra, 0666); }));
  };
  base::Descriptor descriptor = attempt(O_NONBLOCK);
  // Only a regular file under another process's lease answers so; that wait is bounded.
  if (!descriptor && errno == EWOULDBLOCK) return attempt(0);
  if (descriptor) fcntl(descriptor.get(), F_SETFL, flags);
  return descriptor;
}

std::string descriptor_path(int fd) { return "/proc/self/fd/" + std::to_string(fd); }

void require_regular(unsigned mode, const std::string& location) {
  if (S_ISREG(mode)) return;
  if (S_ISDIR(mode))
    base::fail_io(EISDIR, "open", location, "it is a directory: name a file in it");
  const bool stream = S_ISFIFO(mode) || S_ISSOCK(mode);
  base::fail_io(stream ? ESPIPE : EINVAL, "open", location,
                stream ? "it is a pipe or a socket, which has no offsets: use a regular file"
                       : "it is a device: use a regular file");
}

Handle::Handle(base::Descriptor descriptor, std::string path, std::string location)
    : descriptor_(std::move(descriptor)), path_(std::move(path)), location_(std::move(location)) {
  const struct stat status = status_of(fd(), location_);
  require_regular(status.st_mode, location_);
  if (status.st_size == 0 && file_system().is_generated()) {
    base::fail_io(EINVAL, "open", location_,
                  "the kernel makes it as it is read, so it has no size: use a regular file");
  }
  identity_ = {status.st_dev, status.st_ino};
}

Handle Handle::open_for_reading(const std::string& path) {
  check_name(path);
  base::Descriptor descriptor = open_descriptor(AT_FDCWD, path, O_RDONLY);
  if (!descriptor) base::fail_io(errno, "open", path);
  return {std::move(descriptor), path, path};
}

FileSystem Handle::file_system() const {
  const std::atomic_ref magic(magic_);
  if (magic == 0) magic = FileSystem::of(fd()).magic;
  return {magic};
}

struct stat Handle::status() const { return status_of(fd(), location_); }

base::Descriptor Handle::reopen(int flags) const {
  base::Descriptor again = open_descriptor(AT_FDCWD, descriptor_path(fd()), flags);
  if (!again && errno == ENOENT) again = open_descriptor(AT_FDCWD, path_, flags);  // No /proc.
  if (!again) return again;
  const struct stat status = status_of(again.get(), location_);
  if (Identity{status.st_dev, status.st_ino} == identity_) return again;
  errno = ESTALE;
  return base::Descriptor();
}

std::size_t Handle::read_some(int fd, std::uint64_t offset, std::byte* to, std::size_t size,
                              std::size_t block) const {
  const std::size_t padded = base::align_up(size, block);
  for (std::size_t done = 0, fruitless = 0; fruitless < most_fruitless_calls;) {
    const ssize_t count = base::retrying(
        [&] { return pread(fd, to + done, padded - done, static_cast<off_t>(offset + done)); });
    if (count < 0) fail(errno, "read", offset, size);
    const std::size_t reached = done + static_cast<std::size_t>(count);
    if (reached >= size) return size;
    if (count == 0 || (reached % block != 0 && offset + reached >= this->size())) return reached;
    fruitless = static_cast<std::size_t>(count) < block ? fruitless + 1 : 0;
    done = base::align_down(reached, block);
  }
  fail(EIO, "read", offset, size);
}

void Handle::read(int fd, std::uint64_t offset, std::byte* to, std::size_t size,
                  std::size_t block) const {
  if (const std::size_t count = read_some(fd, offset, to, size, block); count < size) {
    base::fail<EndOfFile>(
        "cannot read bytes [{}, {}) of '{}': it has only {} of them, and so is shorter than when "
        "the read began",
        offset, offset + size, location_, count);
  }
}

void Handle::write(int fd, std::uint64_t offset, const std::byte* from, std::size_t size,
                   std::size_t block) const {
  for (std::size_t done = 0, fruitless = 0; done < size;) {
    const ssize_t count = base::retrying(
        [&] { return pwrite(fd, from + done, size - done, static_cast<off_t>(offset + done)); });
    if (count < 0) fail_write(errno, offset, size);
    fruitless = static_cast<std::size_t>(count) < block ? fruitless + 1 : 0;
    if (fruitless == most_fruitless_calls) fail(EIO, "write", offset, size);
    done += base::align_down(static_cast<std::size_t>(count), block);
  }
}

void Handle::resize(std::uint64_t size) const {
  if (base::retrying([&] { return ftruncate(fd(), static_cast<off_t>(size)); }) != 0) {
    const int code = errno;
    base::fail_io(code, base::format("set to {} bytes the size of", size), location_);
  }
}

// These are the answers of rclone and of Mountpoint to a write that jumps or overwrites.
void Handle::fail_write(int code, std::uint64_t offset, std::size_t size) const {
  const bool may_be_order = code == ESPIPE || code == EINVAL || code == EPERM;
  if (!may_be_order || !is_on_bucket_mount(fd())) fail(code, "write", offset, size);
  base::fail_io(code, base::format("write bytes [{}, {}) of", offset, offset + size), location_,
                base::describe_errno(code) +
                    ": a mounted bucket takes a file only from its start to its end, with no gap");
}

void Handle::fail(int code, const char* verb, std::uint64_t offset, std::size_t size) const {
  base::fail_io(code, base::format("{} bytes [{}, {}) of", verb, offset, offset + size), location_);
}

}  // namespace headrace::storage::local
