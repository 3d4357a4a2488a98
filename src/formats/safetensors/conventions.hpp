#pragma once

#include <string>
#include <vector>

#include "formats/safetensors/model_folder.hpp"

namespace headrace::safetensors {

/// The names of the checkpoint that a folder stands for: one index, one file, or a complete set of
/// numbered shards. Throws InvalidArgument if no convention decides or the set has a gap, and
/// IoError if there is none.
std::vector<std::string> choose_checkpoint(ModelFolder& folder, const std::string& variant);

}  // namespace headrace::safetensors
