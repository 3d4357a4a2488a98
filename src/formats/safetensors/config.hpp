#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "headrace/location.hpp"

namespace headrace::safetensors {

inline constexpr std::string_view config_file = "config.json";

/// The file or index that a model's configuration names as its `transformers_weights`. One that
/// never mentions that key is not judged at all, and a missing one names nothing. Throws
/// InvalidArgument.
std::optional<std::string> configured_weights(const Location& config);

}  // namespace headrace::safetensors
