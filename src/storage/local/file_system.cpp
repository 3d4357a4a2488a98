#include "storage/local/file_system.hpp"

#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <filesystem>
#include <fstream>

#include "base/text.hpp"

namespace headrace::storage::local {
namespace {

/// The rest of the first line of a file that starts with `prefix`.
std::string line_after(const std::string& path, const std::string& prefix) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(prefix)) return line.substr(prefix.size());
  }
  return {};
}

}  // namespace

bool lives_in_memory(int fd) {
  struct statfs status = {};
  if (fstatfs(fd, &status) != 0) return false;
  const auto type = static_cast<unsigned>(status.f_type);
  return type == TMPFS_MAGIC || type == RAMFS_MAGIC || type == HUGETLBFS_MAGIC;
}

bool is_shared(int fd) {
  constexpr unsigned zfs = 0x2FC12FC1;
  constexpr unsigned bcachefs = 0xCA451A4E;
  constexpr std::array<unsigned, 9> on_this_machine = {EXT4_SUPER_MAGIC,
                                                       XFS_SUPER_MAGIC,
                                                       BTRFS_SUPER_MAGIC,
                                                       F2FS_SUPER_MAGIC,
                                                       OVERLAYFS_SUPER_MAGIC,
                                                       TMPFS_MAGIC,
                                                       RAMFS_MAGIC,
                                                       zfs,
                                                       bcachefs};
  const int pending = errno;
  struct statfs status = {};
  const bool is_known = fstatfs(fd, &status) == 0;
  errno = pending;
  return !is_known ||
         std::ranges::count(on_this_machine, static_cast<unsigned>(status.f_type)) == 0;
}

bool is_on_local_disk(int fd) { return !is_shared(fd) && !lives_in_memory(fd); }

bool can_start_write_back(int fd) {
  struct statfs status = {};
  return fstatfs(fd, &status) == 0 && status.f_type != OVERLAYFS_SUPER_MAGIC;
}

std::string file_system_name(int fd) {
  const std::string id = line_after(base::format("/proc/self/fdinfo/{}", fd), "mnt_id:");
  const std::string mount = line_after("/proc/self/mountinfo", base::normalised(id) + ' ');
  constexpr std::string_view separator = " - ";
  const auto found = mount.find(separator);
  if (found == std::string::npos) return "unknown";
  const auto start = found + separator.size();
  return mount.substr(start, mount.find(' ', start) - start);
}

bool is_on_nvme(int fd) {
  struct stat status = {};
  if (fstat(fd, &status) != 0) return false;
  const std::string device =
      base::format("/sys/dev/block/{}:{}", major(status.st_dev), minor(status.st_dev));
  std::array<char, PATH_MAX> target = {};
  if (readlink(device.c_str(), target.data(), target.size() - 1) < 0) return false;
  const std::string name = std::filesystem::path(target.data()).filename();
  if (!name.starts_with("md")) return name.starts_with("nvme");
  std::error_code error;
  for (const auto& member : std::filesystem::directory_iterator(device + "/slaves", error)) {
    if (!member.path().filename().string().starts_with("nvme")) return false;
  }
  return !error;
}

}  // namespace headrace::storage::local
