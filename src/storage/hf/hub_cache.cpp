#include "storage/hf/hub_cache.hpp"

#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

#include "base/fork.hpp"
#include "base/text.hpp"
#include "storage/hf/environment.hpp"

namespace headrace::storage::hf {
namespace {

namespace fs = std::filesystem;
using FileSizes = std::map<std::string, std::uint64_t>;

constexpr std::size_t most_records_kept = 16;

/// A commit's record never changes, and parsing it at each opening would cost files times files.
struct Records {
  std::mutex mutex;
  std::map<std::string, std::shared_ptr<const FileSizes>> by_path;
};
constinit base::PerProcess<Records> records;

fs::path folder_of(const HubSite& site) {
  std::string folder = base::format("{}--{}", site.name.kind, site.name.repository);
  return cache_folder(site.options.cache_dir) / folder.replace(folder.find('/'), 1, "--");
}

/// Null if it is missing, damaged or in a later format: the Hub is then asked.
std::shared_ptr<const FileSizes> read_record(const fs::path& path) {
  std::error_code unknown;
  if (!fs::is_regular_file(path, unknown)) return nullptr;
  try {
    const auto record = nlohmann::json::parse(std::ifstream(path));
    if (record.at("format_version") != 1) return nullptr;
    FileSizes sizes;
    for (const auto& [name, file] : record.at("files").get_ref<const nlohmann::json::object_t&>()) {
      sizes[name] = file.at("size").get<std::uint64_t>();
    }
    return std::make_shared<const FileSizes>(std::move(sizes));
  } catch (const nlohmann::json::exception&) {
    return nullptr;
  }
}

}  // namespace

HubCache::HubCache(const HubSite& site) : name_(site.name), repository_(folder_of(site)) {}

std::string HubCache::commit() const {
  std::string text;
  std::ifstream(repository_ / "refs" / name_.revision) >> text;
  return is_commit(text) ? text : std::string();
}

std::string HubCache::path() const {
  return fs::absolute(repository_ / "snapshots" / name_.revision / name_.path);
}

std::optional<Status> HubCache::held() const {
  std::error_code unreadable;
  const fs::path place = path();
  if (fs::is_directory(place, unreadable)) return Status{.is_folder = true};
  const std::uint64_t size = fs::file_size(place, unreadable);
  if (unreadable) return {};
  if (const auto sizes = record()) {
    const auto recorded = sizes->find(name_.path);
    if (recorded == sizes->end() || recorded->second != size) return {};
  }
  return Status{size};
}

bool HubCache::is_known_missing() const {
  if (const auto sizes = record()) return !sizes->contains(name_.path);
  std::error_code unreadable;
  return fs::is_regular_file(repository_ / ".no_exist" / name_.revision / name_.path, unreadable);
}

bool HubCache::list(bool recursive, const Lister& lister) const {
  const auto sizes = record();
  if (!sizes) return false;
  const std::string prefix = name_.path.empty() ? "" : name_.path + '/';
  auto file = sizes->lower_bound(prefix);
  while (file != sizes->end() && file->first.starts_with(prefix)) {
    const auto slash = recursive ? std::string::npos : file->first.find('/', prefix.size());
    if (slash == std::string::npos) {
      if (!lister(file->first.substr(prefix.size()), file->second)) break;
      ++file;
    } else {
      if (!lister(file->first.substr(prefix.size(), slash + 1 - prefix.size()), 0)) break;
      file = sizes->lower_bound(file->first.substr(0, slash) + '0');  // '0' follows '/'.
    }
  }
  return true;
}

std::shared_ptr<const HubCache::Sizes> HubCache::record() const {
  const std::string file = repository_ / "trees" / (name_.revision + ".json");
  std::unique_lock lock(records->mutex);
  auto& kept = records->by_path;
  if (const auto known = kept.find(file); known != kept.end()) return known->second;
  lock.unlock();
  auto sizes = read_record(file);
  if (!sizes) return nullptr;
  lock.lock();
  if (kept.size() == most_records_kept) kept.clear();
  kept[file] = sizes;
  return sizes;
}

}  // namespace headrace::storage::hf
