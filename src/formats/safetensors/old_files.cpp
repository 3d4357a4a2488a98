#include "formats/safetensors/old_files.hpp"

#include <algorithm>
#include <filesystem>

#include "formats/safetensors/model_folder.hpp"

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

OldFiles::OldFiles(const Location& index, std::string stem)
    : stem_(std::move(stem)), is_local_(index.is_local()) {
  const std::filesystem::path path = index.name();
  const Location folder = is_local_ && !path.has_parent_path() ? "." : index.sibling("");
  if (const auto files = list_files(folder)) {
    has_listing_ = true;
    names_.insert(files->begin(), files->end());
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
  add_tensors(*own);
}

void OldFiles::add_tensors(const WeightMap& weight_map) {
  for (const auto& [tensor, shard] : weight_map) {
    old_tensors_.emplace(shard, tensor);
    // On a server, another save may have added it since the listing.
    if (!is_local_ && shard.find('/') == std::string::npos) names_.insert(shard);
  }
}

bool OldFiles::has_weights() const {
  return std::ranges::any_of(names_, [](const auto& name) { return name.ends_with(file_suffix); });
}

bool OldFiles::is_listed(const std::string& name) const {
  return is_kept(name) || lists_all_ || listed_.contains(name);
}

bool OldFiles::add_former_index(const Location& index) {
  const std::optional<WeightMap> former = listed_by(index);
  if (former) add_tensors(*former);
  return former.has_value();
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
    const bool is_alike = shard && shard->checkpoint().text() == stem_;
    // Without a listing, nothing is known of other indexes that may keep a file.
    const bool was_part =
        first != last &&
        (is_alike || (has_listing_ && (shard || std::all_of(first, last, is_replaced))));
    if (was_part || (is_alike && (is_local_ || shard->tag.empty()))) outdated.push_back(name);
  }
  return outdated;
}

}  // namespace headrace::safetensors
