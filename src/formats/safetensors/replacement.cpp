#include "formats/safetensors/replacement.hpp"

#include "base/failure.hpp"
#include "base/logging.hpp"
#include "formats/safetensors/folder.hpp"
#include "formats/safetensors/save_target.hpp"

namespace headrace::safetensors {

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
  const SaveTarget target = choose_target(location, checkpoint);
  checkpoint.may_be_single = target.may_be_single;
  if (target.index.is_local()) return replace_in_folder(target.index, target.stem, checkpoint);
  if (!target.prefers_single) return replace_on_server(target.index, target.stem, checkpoint);
  const Location single = target.index.sibling(target.stem + std::string(file_suffix));
  const File file = single.open(Mode::write, /*atomic=*/true);
  checkpoint.write(0, file);
  file.close();
}

}  // namespace headrace::safetensors
