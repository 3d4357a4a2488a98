#include <fcntl.h>

#include <filesystem>

#include "base/failure.hpp"
#include "storage/backend.hpp"
#include "storage/local/batch_file.hpp"
#include "storage/local/handle.hpp"
#include "storage/local/pending_name.hpp"
#include "storage/name.hpp"
#include "storage/store.hpp"

namespace headrace::storage {

std::shared_ptr<Backend> open(const std::string& location, const OpenOptions& options) {
  const Mode mode = options.mode;
  const bool creates = mode != Mode::read && mode != Mode::update;
  if (options.atomic && !creates) {
    base::fail("cannot open '{}' atomically with mode '{}': use 'w', 'w+' or 'x'",
               remote::shown(location), to_string(mode));
  }
  return store_of(location).open(location, options);
}

std::uint64_t look_up(Purpose::Need need, const std::string& url, const RemoteOptions& options) {
  OpenOptions opening = {.remote = options};
  opening.remote.size.reset();
  const std::shared_ptr<Backend> file = store_of(url).open(url, opening);
  await(std::bind_front(&Backend::open, file, Purpose{need}));
  return file->size();
}

std::string anchored(const std::string& location) {
  if (remote::is_url(location)) return location;
  local::check_name(location);
  if (location.starts_with('/')) return location;
  std::error_code error;
  const auto path = std::filesystem::absolute(location, error);
  return error ? location : path.string();  // Opening it will say what is wrong.
}

void sync_folder(const std::string& path, const std::string& location) {
  local::sync_folder(AT_FDCWD, path, location);
}

std::shared_ptr<Backend> open_for_batch(const BatchOpening& opening, bool create) {
  local::require_local(opening.route, opening.location);
  using local::Creation;
  try {
    return local::open_for_batch({.path = opening.path,
                                  .location = opening.location,
                                  .route = opening.route,
                                  .reads = opening.reads,
                                  .writes = opening.writes,
                                  .creation = create ? Creation::if_missing : Creation::never});
  } catch (const IoError& error) {
    if (error.code() == ENOENT && opening.writes && !create) return nullptr;
    throw;
  }
}

}  // namespace headrace::storage
