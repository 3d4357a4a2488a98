#include "formats/safetensors/folder.hpp"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <random>

#include "formats/safetensors/json.hpp"

namespace headrace::safetensors {
namespace {

namespace fs = std::filesystem;

/// Without an index, a download or a first save that was cut short shows only in the names.
void require_whole_sets(const Location& folder, const std::vector<std::string>& files) {
  std::map<std::pair<std::string, std::size_t>, std::size_t> sets;
  for (const std::string& file : files) {
    if (const auto shard = ShardName::parse(file)) ++sets[{shard->stem, shard->count}];
  }
  for (const auto& [set, present] : sets) {
    if (present >= set.second) continue;
    base::fail("cannot load '{}': it is incomplete, with no index and {} of the {} shards of {}",
               folder.name(), present, set.second, quote(set.first));
  }
}

/// When transformers saves one file over shards, it removes them and leaves their index.
bool is_left_over(const Location& index) {
  return std::ranges::all_of(read_index(index), [&](const WeightMap::value_type& entry) {
    std::error_code unknown;
    return fs::symlink_status(index.sibling(entry.second).name(), unknown).type() ==
           fs::file_type::not_found;
  });
}

std::vector<std::string> choose_files(const Location& folder) {
  const std::vector<std::string> names = list_folder(folder);
  const bool has_file = std::ranges::binary_search(names, usual_file);
  if (std::ranges::binary_search(names, usual_index) &&
      !(has_file && is_left_over(folder.child(usual_index)))) {
    return {std::string(usual_index)};
  }
  if (has_file) return {std::string(usual_file)};
  std::vector<std::string> indexes;
  std::vector<std::string> files;
  for (const std::string& name : names) {
    if (name.ends_with(index_suffix)) indexes.push_back(name);
    const auto shard = ShardName::parse(name);
    if (name.ends_with(file_suffix) && (!shard || shard->tag.empty())) files.push_back(name);
  }
  if (indexes.size() > 1) {
    base::fail("cannot load '{}': it has several indexes, so name one of {}", folder.name(),
               base::listed(indexes));
  }
  if (!indexes.empty()) return indexes;
  if (files.empty()) {
    base::fail_io(ENOENT, "load", folder.name(),
                  "the folder has neither a .safetensors file nor an index of shards");
  }
  require_whole_sets(folder, files);
  return files;
}

/// A store that keeps its list of names to itself says "forbidden" for one that is missing.
bool may_be_missing(const IoError& error) {
  return error.code() == ENOENT || error.code() == EACCES || error.code() == EISDIR;
}

/// A server cannot be asked for a listing, so the usual names are tried.
File find_remote(const Location& location) {
  std::vector<Location> candidates;
  if (!is_folder(location)) candidates.push_back(location);
  candidates.push_back(location.child(usual_index));
  candidates.push_back(location.child(usual_file));
  std::exception_ptr first;
  for (const Location& candidate : candidates) {
    try {
      return candidate.open();
    } catch (const IoError& error) {
      if (!may_be_missing(error)) throw;
      if (!first) first = std::current_exception();
    }
  }
  std::rethrow_exception(first);
}

}  // namespace

bool is_folder(const Location& location) {
  if (location.file() != nullptr) return false;
  const std::string& name = location.name();
  if (name.ends_with('/')) return true;
  if (!location.is_local()) return name.find('/', name.find("://") + 3) == std::string::npos;
  std::error_code unknown;
  return fs::is_directory(name, unknown);
}

std::vector<std::string> list_folder(const Location& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.name(), error), end; !error && entry != end;
       entry.increment(error)) {
    std::string name = entry->path().filename();
    if (!name.starts_with('.')) names.push_back(std::move(name));
  }
  if (error) base::fail_io(error.value(), "list", folder.name());
  std::ranges::sort(names);
  return names;
}

std::vector<Location> find_checkpoint(const Location& location) {
  const std::string& name = location.name();
  if (!location.is_local() && location.file() == nullptr && !name.ends_with(file_suffix) &&
      !name.ends_with(".json")) {
    return {find_remote(location)};
  }
  if (!is_folder(location)) return {location};
  std::vector<Location> found;
  for (const std::string& file : choose_files(location)) found.push_back(location.child(file));
  return found;
}

WeightMap read_index(const Location& index) {
  const File file = index.open();
  const std::uint64_t size = file.size();
  if (size > max_json_bytes) {
    base::fail("cannot load '{}': an index of {} bytes is too large: the limit is {}", index.name(),
               size, max_json_bytes);
  }
  std::string text(size, '\0');
  text.resize(file.read(text));
  return explaining([&] { return base::format("cannot load '{}'", index.name()); },
                    [&] { return parse_index(text); });
}

}  // namespace headrace::safetensors
