#include "formats/safetensors/save_target.hpp"

#include <algorithm>
#include <filesystem>

#include "base/logging.hpp"
#include "formats/safetensors/config.hpp"
#include "formats/safetensors/conventions.hpp"
#include "formats/safetensors/json.hpp"
#include "headrace/remote.hpp"

namespace headrace::safetensors {
namespace {

std::string without_suffix(const std::string& name, std::string_view suffix) {
  return name.substr(0, name.size() - suffix.size());
}

/// Those who may write need not be allowed to look.
std::optional<remote::Entry> look_up(const Location& location) {
  try {
    return remote::stat(location);
  } catch (const IoError& error) {
    if (!may_be_missing(error)) throw;
    return {};
  }
}

bool is_stored(const Location& file) {
  try {
    return remote::exists(file);
  } catch (const IoError& error) {
    // What is wrong with a path shows when the save opens its own file.
    if (!file.is_local() && !may_be_missing(error)) throw;
    return false;
  }
}

/// Whether loads take an index, and not a file in its place. They also take one that is broken.
bool hides_file(const Location& index, const std::string& file) {
  const WeightMap weight_map = listed_by(index).value_or(WeightMap());
  std::set<std::string> shards;
  for (const auto& [tensor, shard] : weight_map) shards.insert(shard);
  const auto is_there = [&](const std::string& shard) { return is_stored(index.sibling(shard)); };
  return shards.empty() || (!shards.contains(file) && std::ranges::any_of(shards, is_there));
}

std::optional<std::string> configured_for(const Location& saved, const Location& config) {
  if (config.is_local() && !is_stored(config)) return {};
  return explaining([&] { return base::format("cannot save '{}'", saved.name()); },
                    [&] { return configured_weights(config); });
}

[[noreturn]] void refuse_configured(const Location& saved, const std::string& named) {
  base::fail(
      "cannot save '{}': its {} names {} as transformers_weights, which loads would go on asking "
      "for; save to that name, or remove the key",
      saved.name(), config_file, quote(named));
}

/// A store lets an object have the name of a folder, and loads of that name take the object.
void refuse_object_in_the_way(const Location& folder) {
  Location::Named named = *folder.named();
  if (named.name.ends_with('/')) named.name.pop_back();
  named.remote.size.reset();
  const Location object(named.name, named.route, named.remote);
  if (is_folder(object)) return;
  if (const auto entry = look_up(object); entry && !entry->is_folder && entry->size != 0) {
    base::fail(
        "cannot save into the folder '{}': loads would go on taking the file '{}'; remove it, or "
        "save to that name without shard_bytes",
        folder.name(), object.name());
  }
}

void refuse_rival_index(const SaveTarget& target) {
  for (const std::string& name : index_names(CheckpointName::parse(target.stem))) {
    if (name == remote::last_name(target.index) || !is_stored(target.index.sibling(name))) continue;
    base::fail(
        "cannot save '{}': loads would go on taking '{}', another spelling of that name; rename it "
        "to the new one first",
        target.index.name(), name);
  }
}

/// A save that leaves an index removes the single file.
[[noreturn]] void refuse_indexed_adapter(const Location& saved) {
  base::fail(
      "cannot save '{}' with an index, as PEFT reads only '{}{}'; save to that name, without "
      "shard_bytes",
      saved.name(), peft_stem, file_suffix);
}

bool has_single_adapter(const Location& index) {
  return is_stored(index.sibling(std::string(peft_stem).append(file_suffix)));
}

SaveTarget index_target(const Location& index) {
  const std::string name = remote::last_name(index);
  SaveTarget target = {index, without_suffix(name, index_suffix)};
  if (target.stem == peft_stem && has_single_adapter(index)) refuse_indexed_adapter(index);
  const std::optional<std::string> named = configured_for(index, index.sibling(config_file));
  if (!named || *named == name) return target;
  // An index of another stem is another checkpoint, unless its save removes the configured file.
  const auto is_named = [&](const auto& entry) { return entry.second == *named; };
  if (target.stem == transformers_stem || *named == target.stem + std::string(file_suffix) ||
      std::ranges::any_of(listed_by(index).value_or(WeightMap()), is_named)) {
    refuse_configured(index, *named);
  }
  return target;
}

SaveTarget configured_target(const Location& folder, const std::string& named, bool may_be_single) {
  if (named.ends_with(index_suffix)) {
    const Location index = folder.child(named);
    return {index, without_suffix(remote::last_name(index), index_suffix)};
  }
  const Location index = folder.child(without_suffix(named, file_suffix).append(index_suffix));
  if (!may_be_single || is_stored(index)) refuse_configured(folder, named);
  return {index, without_suffix(remote::last_name(index), index_suffix), /*may_be_single=*/true,
          /*prefers_single=*/true};
}

/// Finds the stem under which a folder's library keeps its weights. A name that no library knows
/// may be an optimizer's or an average's, so it is never taken.
class StemFinder {
 public:
  StemFinder(const Location& folder, const NewCheckpoint& checkpoint)
      : folder_(folder), checkpoint_(checkpoint) {}

  std::string find() {
    std::vector<Files> found;
    for (const std::string_view stem : {transformers_stem, diffusers_stem, peft_stem}) {
      if (Files files = plain_files(stem); !files.empty()) found.push_back(std::move(files));
    }
    const std::set<std::string_view> stems = all_stems();
    if (found.empty() && stems.size() == 1 && !has_unknown_checkpoint()) {
      // Mistral's file is the folder's checkpoint only if it is alone.
      if (Files files = plain_files(mistral_stem); !files.empty())
        found.push_back(std::move(files));
    }
    if (found.empty()) {
      // Variants and other formats stay, but show which library reads the folder.
      const bool is_told = stems.size() == 1 && !stems.contains(mistral_stem);
      return std::string(is_told ? *stems.begin() : transformers_stem);
    }
    if (found.size() > 1) return std::string(conventional_stem(choose_by_names(found).front()));
    const std::string_view stem = conventional_stem(found.front().front());
    // Any model may replace another, unless the folder serves a second library.
    if (stem != transformers_stem || stems.size() > 1 || folder_.has("adapter_config.json")) {
      refuse_other_model(found.front());
    }
    return std::string(stem);
  }

 private:
  using Files = std::vector<std::string>;

  /// The index, the single file or the numbered shards of a stem with no variant.
  std::vector<std::string> plain_files(std::string_view stem) {
    const CheckpointName name = {std::string(stem)};
    const std::string single = name.text().append(file_suffix);
    const std::string index = name.text().append(index_suffix);
    if (folder_.has(single)) return {single};
    std::vector<std::string> shards;
    for (const std::string& file : folder_.names()) {
      const std::optional<ShardName> shard = parse_shard_name(file);
      if (shard && shard->checkpoint() == name) shards.push_back(file);
    }
    if (!folder_.has(index)) return shards;
    // Loads pass over a stale index.
    if (shards.empty() && !hides_file(folder_.location().child(index), single)) return {};
    return {index};
  }

  std::set<std::string_view> all_stems() const {
    std::set<std::string_view> stems;
    for (const std::string& file : folder_.names()) stems.insert(conventional_stem(file));
    stems.erase("");
    return stems;
  }

  bool has_unknown_checkpoint() const {
    return std::ranges::any_of(folder_.names(), [](const std::string& file) {
      return (file.ends_with(file_suffix) || parse_index_name(file)) &&
             conventional_stem(file).empty();
    });
  }

  /// Empty if it is broken, or just being replaced.
  std::set<std::string> tensors_of(const Files& files) {
    try {
      return folder_.tensors_of(files);
    } catch (const Error& error) {
      base::log(LogLevel::debug, "{}", error.what());
      return {};
    }
  }

  bool replaces_any(const std::set<std::string>& old) const {
    return std::ranges::any_of(old, [&](const std::string& tensor) {
      return checkpoint_.shard_of_tensor.contains(tensor);
    });
  }

  Files choose_by_names(const std::vector<Files>& found) {
    std::vector<Files> sharing = found;
    std::erase_if(sharing, [&](const Files& files) { return !replaces_any(tensors_of(files)); });
    if (sharing.size() == 1) return sharing.front();
    const std::vector<Files>& named = sharing.empty() ? found : sharing;
    base::fail(
        "cannot save '{}': it holds both {} and {}, and the tensors share names with {}; save to "
        "the name of the one to replace",
        folder_.location().name(), quote(named[0].front()), quote(named[1].front()),
        sharing.empty() ? "neither" : "each");
  }

  /// Neither a base model nor its adapter must cost the other.
  void refuse_other_model(const Files& files) {
    const std::set<std::string> old = tensors_of(files);
    if (old.empty() || replaces_any(old)) return;
    const bool is_base = conventional_stem(files.front()) == transformers_stem;
    base::fail(
        "cannot save '{}': the tensors share no name with its checkpoint {}; save to that name to "
        "replace it, or to another, such as '{}{}', to keep it",
        folder_.location().name(), quote(files.front()), is_base ? peft_stem : transformers_stem,
        checkpoint_.may_be_single || is_base ? file_suffix : index_suffix);
  }

  ModelFolder folder_;
  const NewCheckpoint& checkpoint_;
};

SaveTarget folder_target(const Location& folder, const NewCheckpoint& checkpoint) {
  const bool may_be_single = checkpoint.may_be_single;
  std::string stem(transformers_stem);
  if (!folder.is_local()) refuse_object_in_the_way(folder);
  if (std::error_code none;
      !folder.is_local() || std::filesystem::is_directory(folder.name(), none)) {
    if (const auto named = configured_for(folder, folder.child(config_file))) {
      return configured_target(folder, *named, may_be_single);
    }
    stem = StemFinder(folder, checkpoint).find();
  }
  const Location index = folder.child(stem + std::string(index_suffix));
  if (stem != peft_stem) return {index, stem, may_be_single};
  const bool has_index = is_stored(index);
  if (has_index ? has_single_adapter(index) : !may_be_single) refuse_indexed_adapter(folder);
  return {index, stem, may_be_single, /*prefers_single=*/!has_index};
}

}  // namespace

bool is_folder_in_store(const Location& location) {
  if (location.is_local() || !remote::abilities(location).writes) return false;
  return look_up(location).value_or(remote::Entry()).is_folder;
}

SaveTarget choose_target(const Location& location, const NewCheckpoint& checkpoint) {
  const bool names_index = location.name().ends_with(index_suffix) && !is_folder(location);
  // Opening throws the store's own reason.
  if (!remote::abilities(location).writes) location.child(usual_index).open(Mode::write);
  SaveTarget target = names_index ? index_target(location) : folder_target(location, checkpoint);
  refuse_rival_index(target);
  return target;
}

void refuse_hidden_file(const Location& file) {
  const std::string name = remote::last_name(file);
  if (file.file() != nullptr || !name.ends_with(file_suffix) || parse_shard_name(name) ||
      !remote::abilities(file).writes) {
    return;
  }
  const CheckpointName checkpoint = CheckpointName::parse(without_suffix(name, file_suffix));
  std::optional<std::string> hider;
  // transformers and PEFT take the file before its index.
  if (checkpoint.stem != transformers_stem && checkpoint.stem != peft_stem) {
    for (const std::string& index : index_names(checkpoint)) {
      if (is_stored(file.sibling(index)) && hides_file(file.sibling(index), name)) hider = index;
    }
  }
  if (checkpoint.variant.empty() && (hider || checkpoint.stem == transformers_stem)) {
    const std::optional<std::string> named = configured_for(file, file.sibling(config_file));
    if (named == name) return;
    if (named && !hider) refuse_configured(file, *named);
  }
  if (!hider) return;
  base::fail(
      "cannot save '{}': loads of its folder would not take it before the index {}; save to that "
      "index, or remove it",
      file.name(), quote(*hider));
}

}  // namespace headrace::safetensors
