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

inline constexpr std::string_view usual_file = "model.safetensors";
inline constexpr std::string_view usual_index = "model.safetensors.index.json";

/// A local folder, a bucket or a host by itself, or any name that ends in a slash.
bool is_folder(const Location& location);

/// The sorted names in a local folder, without the hidden ones.
std::vector<std::string> list_folder(const Location& folder);

/// The index or the files that hold the checkpoint at `location`, which may be one of those itself.
std::vector<Location> find_checkpoint(const Location& location);

WeightMap read_index(const Location& index);

}  // namespace headrace::safetensors
