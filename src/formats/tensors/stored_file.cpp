#include "formats/tensors/stored_file.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/failure.hpp"
#include "engine/api/file_access.hpp"

namespace headrace::tensors {
namespace {

using Files = std::vector<std::optional<StoredFile>>;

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

/// Has a place for every request, and fills those of the URLs.
Files open_urls(const std::vector<FileRequest>& requests) {
  std::vector<Location> urls;
  std::vector<bool> optional;
  for (const FileRequest& request : requests) {
    if (!is_unopened_url(request)) continue;
    urls.push_back(request.location);
    optional.push_back(request.may_be_missing);
  }
  const auto opened =
      engine::open_together(urls, [optional](std::size_t index, const IoError& error) {
        return optional[index] && may_be_missing(error);
      });
  Files files(requests.size());
  auto next = opened.begin();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    if (!is_unopened_url(requests[i])) continue;
    if (const std::optional<File>& file = *next++)
      files[i] = {requests[i].location.name(), *file, file->stamp()};
  }
  return files;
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
  const auto paths = static_cast<std::size_t>(std::ranges::count_if(requests, is_path));
  const auto share = std::make_shared<const DescriptorShare>(paths);
  Files files = open_urls(requests);

  for (std::size_t i = 0; i < requests.size(); ++i) {
    std::optional<StoredFile>& stored = files[i];
    if (!is_unopened_url(requests[i])) {
      stored = find_file(requests[i], !is_path(requests[i]) || share->files() == paths);
    }
    if (stored) stored->share = share;
  }
  return files;
}

}  // namespace headrace::tensors
