#include "formats/safetensors/shards.hpp"

#include <sys/stat.h>

#include <algorithm>

#include "base/bytes.hpp"
#include "base/machine.hpp"
#include "base/wait.hpp"
#include "engine/file_access.hpp"
#include "formats/safetensors/json.hpp"
#include "formats/safetensors/model_folder.hpp"
#include "formats/transfers.hpp"

namespace headrace::safetensors {
namespace {

using Shards = std::vector<std::optional<Shard>>;

// Holds the header of some 500 tensors, so that most files take one round trip.
constexpr std::uint64_t first_read = 64 * KiB;
// So that the starts of very many files are not all in memory at once.
constexpr std::size_t most_headers_at_once = 1024;
constexpr std::size_t most_openers = 32;

bool is_path(const ShardRequest& request) {
  return request.location.file() == nullptr && request.location.is_local();
}

bool is_unopened_url(const ShardRequest& request) {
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

Shard opened(const ShardRequest& request) {
  const File file = request.location.open();
  Shard shard = {request.location.name(), file, file.stamp()};
  if (is_path(request)) {
    shard.path = request.location.without_secrets().name;
    shard.identity = engine::identity_of(file);
  }
  return shard;
}

/// Each batch then opens it for itself, within the engine's own budget of descriptors.
Shard left_closed(const Location& location) {
  const Location::Named named = location.without_secrets();
  const auto seen = look_at(named.name);
  if (!seen) base::fail_io(errno, "open", location.name());
  return {location.name(), Location(named.name, named.route), seen->second, named.name,
          seen->first};
}

std::optional<Shard> find_shard(const ShardRequest& request, bool keep_open) {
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
  std::vector<ShardRequest> requests;
  Shards shards;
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
        if (is_unopened_url(requests[i])) shards[i] = find_shard(requests[i], /*keep_open=*/true);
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

Shards open_urls(const std::vector<ShardRequest>& requests, std::size_t urls) {
  const auto shared = std::make_shared<Openings>();
  shared->requests = requests;
  shared->shards.resize(requests.size());
  for (std::size_t i = 0; i < std::min(urls, most_openers); ++i) {
    base::start_thread("hr-open", [shared] { shared->work(); });
  }
  std::unique_lock lock(shared->mutex);
  base::wait(shared->changed, lock,
             [&] { return shared->error || shared->ended == requests.size(); });
  if (shared->error) std::rethrow_exception(shared->error);
  return std::move(shared->shards);
}

void read_headers(std::span<Shard* const> shards) {
  std::vector<std::string> starts(shards.size());
  formats::Transfers transfers;
  const auto extend = [&](std::size_t i, std::uint64_t length) {
    const std::size_t known = starts[i].size();
    if (length <= known) return;
    starts[i].resize(length);
    const formats::SlicePlan plan({static_cast<std::int64_t>(length - known)}, 8);
    transfers.read(shards[i]->location, known, plan, Span(starts[i]).subspan(known, length - known),
                   {});
  };
  const auto judge = [&](std::size_t i, auto parse) {
    return explaining([&] { return base::format("cannot load '{}'", shards[i]->name); },
                      [&] { return parse(starts[i], shards[i]->stamp.size); });
  };

  for (std::size_t i = 0; i < shards.size(); ++i) {
    extend(i, std::min(shards[i]->stamp.size, first_read));
  }
  transfers.finish({});
  for (std::size_t i = 0; i < shards.size(); ++i) extend(i, judge(i, data_offset));
  transfers.finish({});
  for (std::size_t i = 0; i < shards.size(); ++i) {
    shards[i]->header = judge(i, parse_header);
    base::check_interrupt();
  }
}

}  // namespace

bool Shard::is_current() const {
  return path.empty() || look_at(path) == std::pair(identity, stamp);
}

void Shard::require_unchanged() const {
  if (is_open()) return location.file()->require_unchanged(stamp);
  if (!is_current()) {
    base::fail_io(ESTALE, "load", name, "the file changed or was replaced while it was being read");
  }
}

Shards open_shards(const std::vector<ShardRequest>& requests) {
  const auto urls = static_cast<std::size_t>(std::ranges::count_if(requests, is_unopened_url));
  const auto paths = static_cast<std::size_t>(std::ranges::count_if(requests, is_path));
  const auto share = std::make_shared<const DescriptorShare>(paths);
  const bool side_by_side = urls > 1;
  Shards shards = side_by_side ? open_urls(requests, urls) : Shards(requests.size());

  std::vector<Shard*> found;
  for (std::size_t i = 0; i < requests.size(); ++i) {
    std::optional<Shard>& shard = shards[i];
    if (!side_by_side || !is_unopened_url(requests[i])) {
      shard = find_shard(requests[i], !is_path(requests[i]) || share->files() == paths);
    }
    if (!shard) continue;
    shard->share = share;
    found.push_back(&*shard);
  }
  for (std::size_t first = 0; first < found.size(); first += most_headers_at_once) {
    read_headers(
        std::span(found).subspan(first, std::min(most_headers_at_once, found.size() - first)));
  }
  return shards;
}

}  // namespace headrace::safetensors
