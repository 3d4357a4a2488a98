#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors/model_folder.hpp"

namespace headrace::safetensors {

/// Mistral's name for a model's weights. No library takes it before other names.
inline constexpr std::string_view mistral_stem = "consolidated";

/// The stem that a file's weights have or would have as safetensors, if its name is one that a
/// library gives a model's weights, in any variant and format. Otherwise empty.
std::string_view conventional_stem(const std::string& file);

/// The names of the checkpoint that a folder stands for: one index, one file, or a complete set of
/// numbered shards. Throws InvalidArgument if no convention decides or the set has a gap, and
/// IoError if there is none.
std::vector<std::string> choose_checkpoint(ModelFolder& folder, const std::string& variant);

}  // namespace headrace::safetensors
