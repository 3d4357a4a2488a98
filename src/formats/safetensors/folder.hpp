#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors/index.hpp"
#include "formats/safetensors/shard_name.hpp"
#include "headrace/location.hpp"

// The files of a model folder, and their names.
namespace headrace::safetensors {

inline constexpr std::string_view usual_index = "model.safetensors.index.json";

/// A local folder, a bucket or a host by itself, or any name that ends in a slash.
bool is_folder(const Location& location);

/// Throws InvalidArgument for a file beyond the limit for JSON.
std::string read_json(const File& file);

WeightMap read_index(const Location& index);

/// An index that stays open, so that its inode cannot come to mean another file.
class OpenIndex {
 public:
  explicit OpenIndex(const Location& location);

  const Location& location() const noexcept { return location_; }
  const WeightMap& weight_map() const noexcept { return weight_map_; }
  /// Whether its name still refers to what was read. A save reuses the names of local shards, but
  /// replaces the index before it touches them. True for a URL, where it uses new names.
  bool is_current() const;

 private:
  Location location_;
  File file_;
  FileStamp stamp_;
  WeightMap weight_map_;
};

}  // namespace headrace::safetensors
