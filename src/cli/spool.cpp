#include "spool.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <memory>
#include <mutex>
#include <system_error>
#include <utility>

#include "signals.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

using namespace std::chrono_literals;

/// Memory that the kernel can write out to the file, however little of it the machine has.
Span map_for_writing(const std::filesystem::path& path, std::uint64_t size) {
  const int descriptor = ::open(path.c_str(), O_RDWR | O_CLOEXEC);
  // Without its room reserved, a full disk would end the process by SIGBUS.
  int code = descriptor < 0 ? errno : ::posix_fallocate(descriptor, 0, static_cast<off_t>(size));
  void* data = MAP_FAILED;
  if (code == 0) data = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (code == 0 && data == MAP_FAILED) code = errno;
  if (descriptor >= 0) ::close(descriptor);
  if (code != 0) {
    throw std::system_error(
        code, std::generic_category(),
        formatted("the server ignores ranges, and a temporary copy of {} cannot be kept in {}",
                  format_size(size), path.parent_path().string()));
  }
  return {data, size, std::shared_ptr<void>(data, [size](void* own) { ::munmap(own, size); })};
}

std::pair<File, Span> nameless_file(const std::filesystem::path& folder, std::uint64_t size) {
  static std::mutex one_at_a_time;
  const std::lock_guard lock(one_at_a_time);
  const TemporaryFile name(folder);
  Span memory = map_for_writing(name.path(), size);
  return {File::open(name.path(), {.route = Route::buffered}), std::move(memory)};
}

}  // namespace

File spool(const File& from, const std::filesystem::path& folder,
           const std::function<void(const Progress&)>& waiting) {
  const auto [file, memory] = nameless_file(folder, from.size());
  const Future read = from.read_async(memory);
  try {
    while (!read.wait(10ms)) waiting(read.progress());
  } catch (...) {
    read.cancel();
    throw;
  }
  read.result();
  return file;
}

}  // namespace headrace::cli
