#include "storage/local/residency.hpp"

#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <vector>

#include "base/bytes.hpp"
#include "base/mapping.hpp"

namespace headrace::storage::local {
namespace {

std::optional<bool> is_cached(std::byte* page) {
  unsigned char state = 0;
  if (mincore(page, 1, &state) != 0) return {};
  return (state & 1U) != 0;
}

// A kernel that hides a file's state calls every page resident, even one far past its end.
bool tells_the_truth(int fd) {
  struct stat status = {};
  if (fstat(fd, &status) != 0) return false;
  const std::uint64_t beyond =
      base::align_up(static_cast<std::uint64_t>(status.st_size), GiB) + GiB;
  const auto mapping = base::Mapping::of_file(fd, beyond, base::page_size());
  return mapping && is_cached(mapping.data()) == false;
}

// Each mapping takes a lock of the whole process, for which the threads that ask about many files
// would queue. But cachestat needs Linux 6.5, and on overlayfs it answers for the wrong file.
std::optional<std::size_t> count_without_mapping(int fd, std::span<const std::uint64_t> offsets) {
  constexpr long cachestat = 451;  // On every architecture. Older C libraries lack the name.
  std::size_t count = 0;
  for (const std::uint64_t offset : offsets) {
    const std::array<std::uint64_t, 2> range = {offset, 1};
    std::array<std::uint64_t, 5> pages = {};  // The cached ones come first.
    if (syscall(cachestat, fd, range.data(), pages.data(), 0) != 0) return {};
    if (pages[0] != 0) ++count;
  }
  return count;
}

}  // namespace

std::optional<std::size_t> count_cached(const Handle& file,
                                        std::span<const std::uint64_t> offsets) {
  if (offsets.empty()) return 0;
  const int fd = file.fd();
  if (file.file_system().is_ext4_or_xfs()) {
    if (const auto count = count_without_mapping(fd, offsets)) return count;
  }
  const std::uint64_t page = base::page_size();
  const std::uint64_t start = base::align_down(offsets.front(), page);
  const auto mapping = base::Mapping::of_file(fd, start, offsets.back() + 1 - start);
  if (!mapping) return {};
  std::size_t count = 0;
  for (const std::uint64_t offset : offsets) {
    const auto cached = is_cached(mapping.data() + base::align_down(offset - start, page));
    if (!cached) return {};
    if (*cached) ++count;
  }
  if (count == offsets.size() && !tells_the_truth(fd)) return {};
  return count;
}

std::optional<std::uint64_t> count_cached_pages(int fd, std::uint64_t first, std::uint64_t count) {
  if (!tells_the_truth(fd)) return {};
  constexpr std::uint64_t window = 256 * KiB;  // Pages at a time.
  const std::uint64_t page = base::page_size();
  std::vector<unsigned char> states;
  std::uint64_t cached = 0;
  for (std::uint64_t done = 0; done < count; done += states.size()) {
    states.resize(std::min(window, count - done));
    const auto mapping = base::Mapping::of_file(fd, (first + done) * page, states.size() * page);
    if (!mapping || mincore(mapping.data(), mapping.size(), states.data()) != 0) return {};
    for (const unsigned char state : states) cached += state & 1U;
  }
  return cached;
}

std::optional<bool> readable_at_once(int fd, std::span<const std::uint64_t> offsets) {
  char byte = 0;
  const iovec into = {&byte, 1};
  for (const std::uint64_t offset : offsets) {
    const ssize_t count = preadv2(fd, &into, 1, static_cast<off_t>(offset), RWF_NOWAIT);
    if (count < 0 && errno != EAGAIN) return {};
    if (count < 1) return false;
  }
  return true;
}

}  // namespace headrace::storage::local
