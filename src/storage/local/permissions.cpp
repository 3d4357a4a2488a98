#include "storage/local/permissions.hpp"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <vector>

#include "base/failure.hpp"
#include "storage/local/handle.hpp"

namespace headrace::storage {
namespace {

// With an access list, the group's permission bits are only a limit, and alone would grant too
// much.
void copy_access_list(const std::string& from, int to) {
  constexpr const char* attribute = "system.posix_acl_access";
  std::vector<char> list(XATTR_SIZE_MAX);
  if (const ssize_t size = getxattr(from.c_str(), attribute, list.data(), list.size()); size > 0) {
    fsetxattr(to, attribute, list.data(), static_cast<std::size_t>(size), 0);
  } else {
    fremovexattr(to, attribute);  // One inherited from the folder.
  }
}

bool is_regular_itself(const std::string& path) {
  struct stat status = {};
  return lstat(path.c_str(), &status) == 0 && S_ISREG(status.st_mode);
}

}  // namespace

void local::copy_permissions(const std::string& from, int to) {
  struct stat old = {};
  if (stat(from.c_str(), &old) != 0) return;
  // Only root may keep the owner; the group may still be one of the caller's.
  if (fchown(to, old.st_uid, old.st_gid) != 0) {
    [[maybe_unused]] const int best_effort = fchown(to, geteuid(), old.st_gid);
  }
  copy_access_list(from, to);
  fchmod(to, old.st_mode & ACCESSPERMS);
}

void copy_permissions(const std::string& from, const std::string& to) {
  if (!is_regular_itself(from)) return;
  const base::Descriptor file = local::open_descriptor(AT_FDCWD, to, O_RDONLY | O_NOFOLLOW);
  if (file) local::copy_permissions(from, file.get());
}

void require_replaceable(const std::string& path) {
  if (is_regular_itself(path) && faccessat(AT_FDCWD, path.c_str(), W_OK, AT_EACCESS) != 0 &&
      errno == EACCES) {
    base::fail_io(EACCES, "open", path);
  }
}

}  // namespace headrace::storage
