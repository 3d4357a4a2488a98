#include "formats/safetensors/old_files.hpp"

#include <algorithm>
#include <filesystem>

#include "formats/safetensors/shard_name.hpp"
#include "headrace/remote.hpp"

namespace headrace::safetensors {
namespace {

/// Adds the names in the index's own folder that lead to its shards.
void add_first_parts(const WeightMap& weight_map, std::set<std::string>& names) {
  for (const auto& [tensor, shard] : weight_map) {
    const auto path = std::filesystem::path(shard).lexically_normal();
    if (!path.empty()) names.insert(*path.begin());
  }
}

}  // namespace

OldFiles::OldFiles(const Location& index, std::string stem) : stem_(std::move(stem)) {
  namespace fs = std::filesystem;
  const fs::path path = index.name();
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  for (remote::Entry& entry : remote::list(folder)) {
    if (!entry.is_folder) names_.insert(std::move(entry.name));
  }

  for (const std::string& name : names_) {
    if (name == path.filename() ||
        (name.find(".safetensors.index") == std::string::npos && !parse_index_name(name))) {
      continue;
    }
    const std::optional<WeightMap> other = listed_by(index.sibling(name));
    keeps_all_ = keeps_all_ || !other;
    if (other) add_first_parts(*other, kept_);
  }
  const std::optional<WeightMap> own = listed_by(index);
  lists_all_ = !own;
  if (!own) return;
  add_first_parts(*own, listed_);
  for (const auto& [tensor, shard] : *own) old_tensors_.emplace(shard, tensor);
}

bool OldFiles::has_weights() const {
  return std::ranges::any_of(names_, [](const auto& name) { return name.ends_with(file_suffix); });
}

bool OldFiles::is_listed(const std::string& name) const {
  return is_kept(name) || lists_all_ || listed_.contains(name);
}

void OldFiles::add_former_index(const Location& index) {
  for (const auto& [tensor, shard] : listed_by(index).value_or(WeightMap())) {
    old_tensors_.emplace(shard, tensor);
  }
}

std::vector<std::string> OldFiles::outdated_shards(const NewCheckpoint& checkpoint) const {
  const auto is_replaced = [&](const auto& old) {
    return checkpoint.shard_of_tensor.contains(old.second);
  };
  std::vector<std::string> outdated;
  for (const std::string& name : names_) {
    if (!name.ends_with(file_suffix) || name == stem_ + std::string(file_suffix) || is_kept(name)) {
      continue;
    }
    const auto shard = parse_shard_name(name);
    const auto [first, last] = old_tensors_.equal_range(name);
    if ((shard && shard->checkpoint().text() == stem_) ||
        (first != last && (shard || std::all_of(first, last, is_replaced)))) {
      outdated.push_back(name);
    }
  }
  return outdated;
}

}  // namespace headrace::safetensors
