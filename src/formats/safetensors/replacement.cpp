#include "formats/safetensors/replacement.hpp"

#include <filesystem>
#include <set>

#include "base/failure.hpp"
#include "base/logging.hpp"
#include "formats/safetensors/config.hpp"
#include "formats/safetensors/folder.hpp"
#include "formats/safetensors/shard_name.hpp"
#include "headrace/interrupt.hpp"
#include "headrace/remote.hpp"

namespace headrace::safetensors {
namespace {

/// What stays behind only takes up space.
void try_to_remove_object(const Location& object) {
  try {
    remote::remove(object);
  } catch (const Error& error) {
    base::log(LogLevel::info, "{}", error.what());
  }
}

/// Loads prefer the single file to the index, so while it stays they get the old checkpoint.
void remove_single_object(const Location& object) {
  try {
    remote::remove(object);
  } catch (const IoError& error) {
    try {
      if (!remote::exists(object)) return;
    } catch (const IoError& unknown) {
      // S3 answers so for a missing object, to those who may not list.
      if (unknown.code() == EACCES) return;
    }
    base::fail_io(error.code(), "finish the save, whose checkpoint is hidden by", object.name(),
                  error.what());
  }
}

bool can_be_opened(const Location& file) {
  try {
    file.open();
    return true;
  } catch (const IoError&) {
    return false;
  }
}

/// Loads of a folder follow its configuration, so the save must make the file that this names.
void follow_configuration(const Location& folder, NewCheckpoint& checkpoint) {
  std::optional<std::string> named;
  try {
    named = configured_weights(read_json(folder.child(config_file).open()));
  } catch (const Error& error) {
    base::log(LogLevel::debug, "{}", error.what());  // There is none, or loads raise as well.
  }
  if (named == usual_index) checkpoint.may_be_single = false;
  if (!named || named == usual_index || !can_be_opened(folder.child(*named))) return;
  if (*named == std::string(transformers_stem).append(file_suffix) && checkpoint.may_be_single &&
      folder.is_local() && !can_be_opened(folder.child(usual_index))) {
    return;
  }
  base::fail(
      "cannot save '{}': its {} names '{}' as transformers_weights, which loads would go on "
      "asking for; save to that name, or remove the key",
      folder.name(), config_file, *named);
}

void refuse_rival_index(const Location& index, const std::string& stem) {
  for (const std::string& name : index_names(CheckpointName::parse(stem))) {
    if (name == stem + std::string(index_suffix) || !can_be_opened(index.sibling(name))) continue;
    base::fail(
        "cannot save '{}': loads would go on taking '{}', another spelling of that name; rename it "
        "to the new one first",
        index.name(), name);
  }
}

/// A server has no links and no locks, so the shards get names that no other save can have.
void replace_on_server(const Location& index, const std::string& stem,
                       const NewCheckpoint& checkpoint) {
  const std::vector<std::string> names = checkpoint.shard_names(stem, ShardName::fresh_tag());
  const std::string text = checkpoint.index(names);
  std::set<std::string> old_names;
  for (const auto& [tensor, name] : listed_by(index).value_or(WeightMap())) old_names.insert(name);

  std::size_t begun = 0;
  std::optional<File> new_index;
  try {
    while (begun < names.size()) {
      const File shard = index.sibling(names[begun++]).open(Mode::write, /*atomic=*/true);
      checkpoint.write(begun - 1, shard);
      shard.close();
    }
    new_index = index.open(Mode::write, /*atomic=*/true);
    new_index->write(text);
  } catch (...) {
    const InterruptScope uninterruptible({});
    for (std::size_t i = 0; i < begun; ++i) try_to_remove_object(index.sibling(names[i]));
    throw;
  }
  // The shards stay even if this fails, as a server may act on a request later still.
  new_index->close();

  remove_single_object(index.sibling(stem + std::string(file_suffix)));
  for (const std::string& name : old_names) {
    const auto shard = parse_shard_name(name);
    if (shard && shard->checkpoint().text() == stem) try_to_remove_object(index.sibling(name));
  }
}

}  // namespace

std::vector<std::string> NewCheckpoint::shard_names(const std::string& stem,
                                                    const std::string& tag) const {
  std::vector<std::string> names;
  names.reserve(shards);
  for (std::size_t number = 1; number <= shards; ++number) {
    names.push_back(ShardName{stem, number, shards, tag}.text());
  }
  return names;
}

std::string NewCheckpoint::index(const std::vector<std::string>& names) const {
  WeightMap weight_map;
  for (const auto& [tensor, shard] : shard_of_tensor) weight_map.emplace(tensor, names[shard]);
  return encode_index(weight_map, data_bytes);
}

std::optional<WeightMap> listed_by(const Location& index) {
  try {
    return read_index(index);
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != EISDIR) return {};
  } catch (const InvalidArgument& error) {
    base::log(LogLevel::debug, "{}", error.what());
  }
  return WeightMap();
}

void replace_checkpoint(const Location& location, NewCheckpoint checkpoint) {
  // It would stand for the working directory, whose checkpoint a forgotten variable must not cost.
  if (location.name().empty()) base::fail_io(ENOENT, "open", location.name());
  const bool names_index = location.name().ends_with(index_suffix);
  if (!names_index) follow_configuration(location, checkpoint);
  const Location index = names_index ? location : location.child(usual_index);
  std::string stem = std::filesystem::path(index.name()).filename();
  stem.resize(stem.size() - index_suffix.size());
  refuse_rival_index(index, stem);
  (index.is_local() ? replace_in_folder : replace_on_server)(index, stem, checkpoint);
}

}  // namespace headrace::safetensors
