#include "formats/tensors/stored_file.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/failure.hpp"
#include "base/machine.hpp"
#include "base/wait.hpp"
#include "engine/file_access.hpp"

namespace headrace::tensors {
namespace {

using Files = std::vector<std::optional<StoredFile>>;

constexpr std::size_t most_openers = 32;

bool is_path(const FileRequest& request) {
  return request.location.file() == nullptr && request.location.is_local();
}

bool is_unopened_url(const FileRequest& request) {
  return request.location.file() == nullptr && !request.location.is_local();
}

/// None on failure, with `errno` set.
std::optional<std::pair<storage::Identity, FileStamp>> look_at(const std::string& path) {
  struct stat status = {};
  if (stat(path.c_str(), &status) != 0) return {};
  const auto modified = std::chrono::seconds(status.st_mtim.tv_sec) +
                        std::chrono::nanoseconds(status.st_mtim.tv_nsec);
  return {
      {{status.st_dev, status.st_ino},
       {static_cast<std::uint64_t>(status.st_size), static_cast<std::uint64_t>(modified.count())}}};
}

StoredFile opened(const FileRequest& request) {
  const File file = request.location.open();
  StoredFile stored = {request.location.name(), file, file.stamp()};
  if (is_path(request)) {
    stored.path = request.location.without_secrets().name;
    stored.identity = engine::identity_of(file);
  }
  return stored;
}

/// Each batch then opens it for itself, within the engine's own budget of descriptors.
StoredFile left_closed(const Location& location) {
  const Location::Named named = location.without_secrets();
  const auto seen = look_at(named.name);
  if (!seen) base::fail_io(errno, "open", location.name());
  return {location.name(), Location(named.name, named.route), seen->second, named.name,
          seen->first};
}

std::optional<StoredFile> find_file(const FileRequest& request, bool keep_open) {
  try {
    return keep_open ? opened(request) : left_closed(request.location);
  } catch (const IoError& error) {
    if (!request.may_be_missing || !may_be_missing(error)) throw;
    return {};
  }
}

/// Opening a URL is a round trip. The threads share this, so that an interrupted caller can leave.
struct Openings {
  std::mutex mutex;
  std::condition_variable changed;
  std::vector<FileRequest> requests;
  Files files;
  std::size_t started = 0;
  std::size_t ended = 0;
  std::exception_ptr error;

  void work() {
    std::unique_lock lock(mutex);
    while (!error && started < requests.size()) {
      const std::size_t i = started++;
      lock.unlock();
      std::exception_ptr failure;
      try {
        if (is_unopened_url(requests[i])) files[i] = find_file(requests[i], /*keep_open=*/true);
      } catch (...) {
        failure = std::current_exception();
      }
      lock.lock();
      if (!error) error = failure;
      ++ended;
    }
    changed.notify_all();
  }
};

Files open_urls(const std::vector<FileRequest>& requests, std::size_t urls) {
  const auto shared = std::make_shared<Openings>();
  shared->requests = requests;
  shared->files.resize(requests.size());
  for (std::size_t i = 0; i < std::min(urls, most_openers); ++i) {
    base::start_thread("hr-open", [shared] { shared->work(); });
  }
  std::unique_lock lock(shared->mutex);
  base::wait(shared->changed, lock,
             [&] { return shared->error || shared->ended == requests.size(); });
  if (shared->error) std::rethrow_exception(shared->error);
  return std::move(shared->files);
}

}  // namespace

bool StoredFile::is_current() const {
  return path.empty() || look_at(path) == std::pair(identity, stamp);
}

void StoredFile::require_unchanged() const {
  if (is_open()) return location.file()->require_unchanged(stamp);
  if (!is_current()) {
    base::fail_io(ESTALE, "load", name, "the file changed or was replaced while it was being read");
  }
}

void StoredFile::finish() const {
  require_unchanged();
  if (is_open()) engine::finish_check(*location.file());
}

bool may_be_missing(const IoError& error) {
  return error.code() == ENOENT || error.code() == EACCES || error.code() == EISDIR;
}

Files open_files(const std::vector<FileRequest>& requests) {
  const auto urls = static_cast<std::size_t>(std::ranges::count_if(requests, is_unopened_url));
  const auto paths = static_cast<std::size_t>(std::ranges::count_if(requests, is_path));
  const auto share = std::make_shared<const DescriptorShare>(paths);
  const bool side_by_side = urls > 1;
  Files files = side_by_side ? open_urls(requests, urls) : Files(requests.size());

  for (std::size_t i = 0; i < requests.size(); ++i) {
    std::optional<StoredFile>& stored = files[i];
    if (!side_by_side || !is_unopened_url(requests[i])) {
      stored = find_file(requests[i], !is_path(requests[i]) || share->files() == paths);
    }
    if (stored) stored->share = share;
  }
  return files;
}

}  // namespace headrace::tensors
