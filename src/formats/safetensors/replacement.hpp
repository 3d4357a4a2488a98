#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors/index.hpp"
#include "headrace/location.hpp"

// Replacing the checkpoint of a folder, so that every moment shows the old one or the new one.
namespace headrace::safetensors {

struct NewCheckpoint {
  std::size_t shards = 0;
  /// Whether its one shard may go without an index, where that is safe.
  bool may_be_single = false;
  std::map<std::string_view, std::size_t> shard_of_tensor = {};
  std::uint64_t data_bytes = 0;
  /// Writes a shard, and leaves the file open.
  std::function<void(std::size_t, const File&)> write = {};

  /// `tag` may be empty.
  std::vector<std::string> shard_names(const std::string& stem, const std::string& tag) const;
  /// The text of its index, given what that is to call the shards.
  std::string index(const std::vector<std::string>& names) const;
};

/// `location` is a folder or the name of an index.
void replace_checkpoint(const Location& location, NewCheckpoint checkpoint);

/// For a local folder, which it makes. `stem` is what comes before the suffix of the index's name.
void replace_in_folder(const Location& index, const std::string& stem,
                       const NewCheckpoint& checkpoint);

/// The same for a folder of a store.
void replace_on_server(const Location& index, const std::string& stem,
                       const NewCheckpoint& checkpoint);

/// Empty if the index is missing or is not one. Nothing is known of one that cannot be read.
std::optional<WeightMap> listed_by(const Location& index);

}  // namespace headrace::safetensors
