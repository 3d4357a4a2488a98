#include "formats/safetensors/checkpoint.hpp"

#include <algorithm>
#include <set>
#include <unordered_set>

#include "formats/safetensors/json.hpp"
#include "headrace/revision.hpp"

namespace headrace::safetensors {
namespace {

// One save replaces the index twice, and removes shards in between.
constexpr int most_attempts = 8;

bool has_new_index(const Source& source) {
  return source.index() != nullptr && !source.index()->is_current();
}

}  // namespace

Checkpoint::Checkpoint(const Locations& locations, const std::string& variant,
                       const std::optional<Names>& wanted) {
  if (locations.list.empty()) base::fail("cannot load a checkpoint from an empty list of files");
  name_ = base::format("'{}'", locations.list.front().name());
  if (locations.list.size() > 1) name_ += base::format(" and {} more", locations.list.size() - 1);

  const std::vector<Location> fixed = pinned(locations.list);
  std::set<std::string> missed;
  for (int attempt = 1;; ++attempt) {
    std::vector<Source> sources;
    try {
      for (const Location& given : fixed) sources.emplace_back(given, variant);
      if (open(sources, wanted)) break;
    } catch (const IoError& error) {
      // A save may remove the old files between our finding and our opening them. One that is
      // missed twice, under an index that stays, is really missing.
      if ((error.code() != ENOENT && error.code() != ESTALE) || attempt == most_attempts ||
          std::ranges::count(fixed, error.location(), &Location::name) != 0 ||
          (!missed.insert(error.location()).second &&
           std::ranges::none_of(sources, has_new_index))) {
        throw;
      }
    }
    if (attempt == most_attempts) {
      base::fail_io(ESTALE, "load", locations.list.front().name(),
                    "the checkpoint changed while it was being opened");
    }
  }
  for (const TensorInfo& tensor : info_.tensors) {
    if (const auto [known, added] = by_name_.emplace(tensor.name, &tensor); !added) {
      refuse(base::format("tensor {} is a duplicate, in both '{}' and '{}'", quote(tensor.name),
                          info_.files[known->second->file], info_.files[tensor.file]));
    }
  }
}

bool Checkpoint::open(const std::vector<Source>& sources, const std::optional<Names>& wanted) {
  std::vector<Part> parts;
  std::vector<ShardRequest> requests;
  for (const Source& source : sources) {
    if (source.index() != nullptr) add_parts(*source.index(), wanted, parts, requests);
    for (const Location& file : source.files()) {
      parts.push_back({.request = requests.size()});
      requests.push_back({file});
    }
  }
  std::vector<std::optional<Shard>> shards = open_shards(requests);

  // If every name leads to its file after the last was opened, they were all there at once.
  const auto is_current = [](const auto& shard) { return !shard || shard->is_current(); };
  if (shards.size() > 1 && !std::ranges::all_of(shards, is_current)) return false;
  if (!std::ranges::all_of(sources, &Source::is_current)) return false;

  for (const Part& part : parts) {
    if (std::optional<Shard> shard =
            part.request ? std::move(shards[*part.request]) : std::nullopt) {
      add_shard(*std::move(shard), part);
    } else {
      names_.insert(names_.end(), part.listed.begin(), part.listed.end());
    }
  }
  return true;
}

void Checkpoint::add_parts(const OpenIndex& index, const std::optional<Names>& wanted,
                           std::vector<Part>& parts, std::vector<ShardRequest>& requests) {
  const WeightMap& weight_map = index.weight_map();
  std::map<std::string_view, std::vector<std::string_view>> by_shard;
  for (const auto& [tensor, shard] : weight_map) by_shard[shard].push_back(tensor);

  // A name that the index does not list may be in any shard that is there.
  bool searches = false;
  std::set<std::string_view> needed;
  for (const std::string& name : wanted.value_or(Names())) {
    if (const auto listed = weight_map.find(name); listed != weight_map.end()) {
      needed.insert(listed->second);
    } else {
      searches = true;
    }
  }
  for (auto& [shard, tensors] : by_shard) {
    parts.push_back({&index, std::move(tensors)});
    const bool is_needed = !wanted || needed.contains(shard);
    if (!is_needed && !searches) continue;
    parts.back().request = requests.size();
    requests.push_back({index.location().sibling(shard), !is_needed});
  }
}

void Checkpoint::add_shard(Shard shard, const Part& part) {
  Header header = std::move(shard.header);
  info_.files.push_back(shard.name);
  info_.metadata.merge(header.metadata);

  std::unordered_set<std::string_view> absent(part.listed.begin(), part.listed.end());
  for (TensorInfo& tensor : header.tensors) {
    // Where two shards hold a name, the index decides.
    if (absent.erase(tensor.name) == 0 && part.index != nullptr &&
        part.index->weight_map().contains(tensor.name)) {
      continue;
    }
    tensor.file = shards_.size();
    names_.push_back(tensor.name);
    info_.tensors.push_back(std::move(tensor));
  }
  if (part.index != nullptr) {
    for (const std::string_view name : absent) {
      absent_.emplace(name, Absence{part.index->location().name(), shard.name});
    }
  }
  shards_.push_back(std::move(shard));
}

void Checkpoint::require_as_listed(const std::optional<Names>& names) const {
  if (absent_.empty()) return;
  for (const std::string& name : names.value_or(Names{absent_.begin()->first})) {
    const auto found = absent_.find(name);
    if (found == absent_.end()) continue;
    base::fail("cannot load '{}': the index puts tensor {} in '{}', which does not have it",
               found->second.index, quote(name), found->second.shard);
  }
}

void Checkpoint::require_unchanged() const {
  for (const Shard& shard : shards_) shard.require_unchanged();
}

const TensorInfo* Checkpoint::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

formats::SlicePlan Checkpoint::plan(const TensorInfo& tensor, const Slices& slices,
                                    const Shape& strides) const {
  if (tensor.unknown_dtype) {
    base::fail("cannot load '{}': tensor {} has the unknown dtype {}; the others load by name",
               info_.files[tensor.file], quote(tensor.name), quote(*tensor.unknown_dtype));
  }
  return explaining(
      [&] {
        return base::format("cannot load tensor {} of '{}', of shape {}", quote(tensor.name),
                            info_.files[tensor.file], formats::describe(tensor.shape));
      },
      [&] { return formats::SlicePlan(tensor.shape, tensor.dtype.bits(), slices, strides); });
}

void Checkpoint::refuse(std::string_view problem) const {
  base::fail("cannot load {}: {}", name_, problem);
}

Info info(const Locations& locations, const std::string& variant) {
  const Checkpoint checkpoint(locations, variant);
  checkpoint.require_unchanged();
  return checkpoint.info();
}

}  // namespace headrace::safetensors
