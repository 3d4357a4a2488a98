#include "support/io_hook.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdarg>
#include <filesystem>
#include <mutex>
#include <system_error>
#include <vector>

namespace headrace::test {

struct IoHook::Entry {
  std::string path;
  struct stat status = {};
  Function function;

  bool covers(int fd, const struct stat& other) const {
    if (status.st_dev == other.st_dev && status.st_ino == other.st_ino) return true;
    if (!S_ISDIR(status.st_mode)) return false;
    std::error_code ignored;
    const auto name = std::filesystem::read_symlink("/proc/self/fd/" + std::to_string(fd), ignored);
    return name.string().starts_with(path + "/");
  }
};

namespace {

using Entries = std::vector<std::shared_ptr<const IoHook::Entry>>;

std::mutex mutex;
// Spares other tests the mutex, which would hide their races from TSan.
std::atomic<bool> any_hooks = false;

// Before the library's handlers, so that a fork takes this lock last, as the library's calls do.
__attribute__((constructor(101))) void keep_hooks_out_of_children() {
  pthread_atfork([] { mutex.lock(); }, [] { mutex.unlock(); },
                 [] {
                   any_hooks = false;
                   mutex.unlock();
                 });
}

Entries& entries() {
  // Never destroyed, as the library's threads make calls while the process exits.
  static auto* const all = new Entries;
  return *all;
}

Entries current_entries() {
  const std::scoped_lock lock(mutex);
  return entries();
}

/// Shows `call` to the hooks of its file. False, with `errno` set, if it is to fail.
bool allowed(int fd, IoCall& call) {
  struct stat status = {};
  if (!any_hooks.load(std::memory_order_relaxed) || fstat(fd, &status) != 0) return true;
  call.direct = (fcntl(fd, F_GETFL) & O_DIRECT) != 0;
  call.folder = S_ISDIR(status.st_mode);
  call.unnamed = status.st_nlink == 0;
  for (const auto& entry : current_entries()) {
    if (entry->covers(fd, status)) entry->function(call);
  }
  if (call.error != 0) errno = call.error;
  return call.error == 0;
}

bool allowed(int fd, Io kind, off_t offset = 0, off_t size = 0) {
  IoCall call{kind, static_cast<std::uint64_t>(offset), static_cast<std::uint64_t>(size)};
  return allowed(fd, call);
}

bool allowed(const char* path, Io kind) {
  if (!any_hooks.load(std::memory_order_relaxed)) return true;
  IoCall call{kind};
  for (const auto& entry : current_entries()) {
    if (std::string_view(path).starts_with(entry->path + "/")) entry->function(call);
  }
  if (call.error != 0) errno = call.error;
  return call.error == 0;
}

/// The sanitizer's definition if there is one, so that it still checks the call; else libc's.
template <typename Function>
Function* next(const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

int open_hooked(int folder, const char* path, int flags, mode_t mode) {
  static auto* const real = next<int(int, const char*, int, ...)>("openat");
  const int fd = real(folder, path, flags, mode);
  if (fd < 0 || allowed(fd, Io::open)) return fd;
  const int error = errno;
  close(fd);
  errno = error;
  return -1;
}

mode_t mode_argument(int flags, std::va_list arguments) {
  const bool creates = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
  return creates ? va_arg(arguments, mode_t) : 0;
}

}  // namespace

IoHook::IoHook(const std::string& path, Function function) {
  Entry entry{path, {}, std::move(function)};
  if (stat(path.c_str(), &entry.status) != 0) {
    throw std::system_error(errno, std::generic_category(), path);
  }
  entry_ = std::make_shared<const Entry>(std::move(entry));
  Entries& all = entries();
  const std::scoped_lock lock(mutex);
  all.push_back(entry_);
  any_hooks = true;
}

IoHook::~IoHook() {
  const std::scoped_lock lock(mutex);
  std::erase(entries(), entry_);
  any_hooks = !entries().empty();
}

// Labels give these libc's names without clashing with its headers, which may define them inline.
// The names with underscores are what _FORTIFY_SOURCE turns some calls into.
namespace interposed {

int open(const char* path, int flags, ...) __asm__("open");
int openat(int folder, const char* path, int flags, ...) __asm__("openat");
int open_fortified(const char* path, int flags) __asm__("__open_2");
int openat_fortified(int folder, const char* path, int flags) __asm__("__openat_2");
ssize_t pread(int fd, void* data, size_t size, off_t offset) __asm__("pread");
ssize_t pread_fortified(int fd, void* data, size_t size, off_t offset) __asm__("__pread_chk");
ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) __asm__("pwrite");
int fsync(int fd) __asm__("fsync");
int fdatasync(int fd) __asm__("fdatasync");
int fallocate(int fd, int mode, off_t offset, off_t size) __asm__("fallocate");
int ftruncate(int fd, off_t size) __asm__("ftruncate");
int close(int fd) __asm__("close");
int flock(int fd, int operation) __asm__("flock");
int link(const char* from, const char* to) __asm__("link");
int rename(const char* from, const char* to) __asm__("rename");
int unlink(const char* path) __asm__("unlink");
int mkdir(const char* path, mode_t mode) __asm__("mkdir");
int rmdir(const char* path) __asm__("rmdir");

int open(const char* path, int flags, ...) {
  std::va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = mode_argument(flags, arguments);
  va_end(arguments);
  return open_hooked(AT_FDCWD, path, flags, mode);
}

int openat(int folder, const char* path, int flags, ...) {
  std::va_list arguments;
  va_start(arguments, flags);
  const mode_t mode = mode_argument(flags, arguments);
  va_end(arguments);
  return open_hooked(folder, path, flags, mode);
}

int open_fortified(const char* path, int flags) { return open_hooked(AT_FDCWD, path, flags, 0); }

int openat_fortified(int folder, const char* path, int flags) {
  return open_hooked(folder, path, flags, 0);
}

ssize_t pread(int fd, void* data, size_t size, off_t offset) {
  static auto* const real = next<decltype(pread)>("pread");
  IoCall call{Io::read, static_cast<std::uint64_t>(offset), size};
  return allowed(fd, call) ? real(fd, data, call.size, offset) : -1;
}

ssize_t pread_fortified(int fd, void* data, size_t size, off_t offset) {
  return pread(fd, data, size, offset);
}

ssize_t pwrite(int fd, const void* data, size_t size, off_t offset) {
  static auto* const real = next<decltype(pwrite)>("pwrite");
  IoCall call{Io::write, static_cast<std::uint64_t>(offset), size};
  return allowed(fd, call) ? real(fd, data, call.size, offset) : -1;
}

int fsync(int fd) {
  static auto* const real = next<decltype(fsync)>("fsync");
  return allowed(fd, Io::sync) ? real(fd) : -1;
}

int fdatasync(int fd) {
  static auto* const real = next<decltype(fdatasync)>("fdatasync");
  return allowed(fd, Io::sync) ? real(fd) : -1;
}

int fallocate(int fd, int mode, off_t offset, off_t size) {
  static auto* const real = next<decltype(fallocate)>("fallocate");
  return allowed(fd, Io::allocate, offset, size) ? real(fd, mode, offset, size) : -1;
}

int ftruncate(int fd, off_t size) {
  static auto* const real = next<decltype(ftruncate)>("ftruncate");
  return allowed(fd, Io::truncate, size) ? real(fd, size) : -1;
}

int close(int fd) {
  static auto* const real = next<decltype(close)>("close");
  IoCall call{Io::close};
  allowed(fd, call);
  const int result = real(fd);
  if (call.error == 0) return result;
  errno = call.error;
  return -1;
}

int flock(int fd, int operation) {
  static auto* const real = next<decltype(flock)>("flock");
  return allowed(fd, Io::lock) ? real(fd, operation) : -1;
}

int link(const char* from, const char* to) {
  static auto* const real = next<decltype(link)>("link");
  return allowed(to, Io::link) ? real(from, to) : -1;
}

int rename(const char* from, const char* to) {
  static auto* const real = next<decltype(rename)>("rename");
  return allowed(to, Io::rename) ? real(from, to) : -1;
}

int unlink(const char* path) {
  static auto* const real = next<decltype(unlink)>("unlink");
  return allowed(path, Io::unlink) ? real(path) : -1;
}

int mkdir(const char* path, mode_t mode) {
  static auto* const real = next<decltype(mkdir)>("mkdir");
  return allowed(path, Io::make_folder) ? real(path, mode) : -1;
}

int rmdir(const char* path) {
  static auto* const real = next<decltype(rmdir)>("rmdir");
  return allowed(path, Io::remove_folder) ? real(path) : -1;
}

}  // namespace interposed
}  // namespace headrace::test
