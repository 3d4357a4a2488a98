#include "storage/local/pending_name.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <cstdio>
#include <filesystem>

#include "base/failure.hpp"
#include "base/random_hex.hpp"
#include "storage/local/bucket_mount.hpp"
#include "storage/local/permissions.hpp"

namespace headrace::storage::local {
namespace {

namespace fs = std::filesystem;

// Writing through a symbolic link changes its target, so replacing must too.
fs::path follow_links(fs::path path, const std::string& location) {
  constexpr int most_links = 40;
  for (int followed = 0; followed < most_links; ++followed) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  base::fail_io(ELOOP, "open", location);
}

// A link under /proc/self/fd may lead to a pipe or to a file without a name. Its text is then no
// path.
void require_named_target(const std::string& link, const std::string& location) {
  struct stat target = {};
  if (stat(link.c_str(), &target) != 0) return;
  require_regular(target.st_mode, location);
  if (target.st_nlink != 0) return;
  base::fail_io(EINVAL, "open", location,
                "it leads to a file that has no name, which an atomic write would have to replace");
}

}  // namespace

std::string fresh_hidden_name() { return base::format(".headrace-{}.tmp", base::random_hex(16)); }

PendingName::PendingName(const Opening& opening)
    : location_(opening.location), exclusive_(opening.creation == Creation::exclusive) {
  const fs::path path = exclusive_ ? fs::path(opening.path) : follow_links(opening.path, location_);
  name_ = path.filename();
  folder_path_ = path.has_parent_path() ? path.parent_path() : ".";
  folder_ = base::Descriptor(::open(folder_path_.c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!folder_) base::fail_io(errno, "open", location_);
  if (name_.empty()) base::fail_io(path.empty() ? ENOENT : EISDIR, "open", location_);

  struct stat old = {};
  if (fstatat(folder_.get(), name_.c_str(), &old, AT_SYMLINK_NOFOLLOW) != 0) {
    if (errno != ENOENT) base::fail_io(errno, "open", location_);
    if (path != opening.path) require_named_target(opening.path, location_);
    return;
  }
  if (exclusive_) base::fail_io(EEXIST, "open", location_);
  require_regular(old.st_mode, location_);
  // A rename would replace a write-protected file, which a plain write respects.
  if (faccessat(folder_.get(), name_.c_str(), W_OK, AT_EACCESS) != 0 && errno == EACCES) {
    base::fail_io(EACCES, "open", location_);
  }
}

PendingName::~PendingName() {
  if (!hidden_name_.empty() && birthplace_.is_this_process()) {
    unlinkat(folder_.get(), hidden_name_.c_str(), 0);
  }
}

Handle PendingName::create(bool named) {
  base::Descriptor file;
  if (!named) file = open_descriptor(folder_.get(), ".", O_TMPFILE | O_RDWR);
  if (!file || access(descriptor_path(file.get()).c_str(), F_OK) != 0) {
    require_renames(folder_.get(), location_);
    const std::string name = fresh_hidden_name();
    file = open_descriptor(folder_.get(), name, O_RDWR | O_CREAT | O_EXCL);
    if (!file && errno == EACCES) {
      base::fail_io(EACCES, "open", location_,
                    "Permission denied: an atomic write has to create a file in its folder");
    }
    if (!file) base::fail_io(errno, "open", location_);
    hidden_name_ = name;
  }
  copy_permissions(fs::path(folder_path_) / name_, file.get());
  return {std::move(file), fs::path(folder_path_) / hidden_name_, location_};
}

void PendingName::publish(const Handle& file) {
  const int folder = folder_.get();
  if (exclusive_ && hidden_name_.empty()) {
    link(file, name_);
  } else {
    if (hidden_name_.empty()) {  // Only a rename can replace a name.
      const std::string name = fresh_hidden_name();
      link(file, name);
      hidden_name_ = name;
    }
    if (const int code = rename_hidden(); code != 0) {
      explain_refused_rename(code, folder, location_);
      base::fail_io(code, "publish", location_);
    }
  }
  sync_folder(folder, ".", location_);
}

int PendingName::rename_hidden() {
  const int folder = folder_.get();
  const auto rename = [&](unsigned flags) {
    if (renameat2(folder, hidden_name_.c_str(), folder, name_.c_str(), flags) != 0) return errno;
    hidden_name_.clear();
    return 0;
  };
  if (!exclusive_) return rename(0);
  if (const int code = rename(RENAME_NOREPLACE); code != EINVAL) return code;
  // NFS has links, but no such rename.
  if (linkat(folder, hidden_name_.c_str(), folder, name_.c_str(), 0) == 0) return 0;
  if (const int code = errno; code == EEXIST || !is_on_bucket_mount(folder)) return code;
  // A mounted bucket has neither, and even its O_EXCL only looks before it creates.
  struct stat rival = {};
  if (fstatat(folder, name_.c_str(), &rival, AT_SYMLINK_NOFOLLOW) == 0) return EEXIST;
  return errno == ENOENT ? rename(0) : errno;
}

void PendingName::require_own() const {
  if (!birthplace_.is_this_process()) {
    base::fail("the atomic write of '{}' belongs to the process that opened it, not to its fork",
               location_);
  }
}

void PendingName::link(const Handle& file, const std::string& name) const {
  if (linkat(AT_FDCWD, descriptor_path(file.fd()).c_str(), folder_.get(), name.c_str(),
             AT_SYMLINK_FOLLOW) != 0) {
    base::fail_io(errno, "publish", location_);
  }
}

void sync_folder(int parent, const std::string& path, const std::string& location) {
  const base::Descriptor folder = open_descriptor(parent, path, O_RDONLY | O_DIRECTORY);
  if (folder && base::retrying([&] { return fsync(folder.get()); }) == 0) return;
  if (errno != EACCES && errno != ENOENT && errno != EINVAL && errno != ENOTSUP) {
    base::fail_io(errno, "sync the folder of", location);
  }
}

}  // namespace headrace::storage::local
