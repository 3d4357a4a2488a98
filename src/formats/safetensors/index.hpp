#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

// The index of a sharded checkpoint, to and from its meaning, with no I/O.
namespace headrace::safetensors {

/// Each tensor's shard, by its name from the index's folder on.
using WeightMap = std::map<std::string, std::string>;

/// `name` without its "." parts. Throws InvalidArgument if it could lead out of its folder. Only
/// the name is judged: in a Hugging Face cache every file is a link to one elsewhere.
std::string inside_folder(std::string_view name);

/// Throws InvalidArgument, also for a shard's name that leads out of the folder.
WeightMap parse_index(std::string_view text);

std::string encode_index(const WeightMap& weight_map, std::uint64_t total_size);

}  // namespace headrace::safetensors
