#include "storage/local/opening.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/failure.hpp"
#include "storage/local/bucket_mount.hpp"

namespace headrace::storage::local {
namespace {

// Some mounted buckets replace an object only for an opening that empties it. The other routes may
// yet refuse the file, which must then be as it was.
bool must_empty_at_opening(const Opening& opening) {
  if (!opening.empties) return false;
  if (opening.route != Route::automatic && opening.route != Route::buffered) return false;
  const base::Descriptor name(::open(opening.path.c_str(), O_PATH | O_CLOEXEC));
  return name && is_on_bucket_mount(name.get());
}

}  // namespace

Handle open_in_place(const Opening& opening, std::string& created_at) {
  // Even a writer asks to read, to learn what is cached and to rewrite part of a block.
  const auto attempt = [&](int flags) {
    base::Descriptor file =
        open_descriptor(AT_FDCWD, opening.path, flags | (opening.writes ? O_RDWR : O_RDONLY));
    if (file || errno != EACCES || opening.reads) return file;
    return open_descriptor(AT_FDCWD, opening.path, flags | O_WRONLY);
  };
  base::Descriptor file = attempt(opening.creation == Creation::never ? 0 : O_CREAT | O_EXCL);
  if (file && opening.creation != Creation::never) {
    created_at = anchored(opening.path);
  } else if (!file && errno == EEXIST && opening.creation == Creation::if_missing) {
    file = attempt(O_CREAT | (must_empty_at_opening(opening) ? O_TRUNC : 0));
  }
  if (!file) {
    const int code = errno;
    struct stat status = {};
    if ((code == EISDIR || code == ENXIO) && stat(opening.path.c_str(), &status) == 0) {
      require_regular(status.st_mode, opening.location);
    }
    base::fail_io(code, "open", opening.location);
  }
  return {std::move(file), opening.path, opening.location};
}

}  // namespace headrace::storage::local
