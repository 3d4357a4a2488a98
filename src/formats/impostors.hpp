#pragma once

#include <optional>
#include <string_view>

namespace headrace::formats {

/// What `impostor` says of a JSON object.
inline constexpr std::string_view json_text = "JSON";

/// Says what a file is, by its first bytes, for the message that it is not what was expected: "a
/// Parquet file". Ask only once the expected format is ruled out, as short signatures also occur by
/// chance. The first 64 bytes are enough for all but pages that begin with much white space.
std::optional<std::string_view> impostor(std::string_view first_bytes);

/// Whether it is what `torch.save` wrote before it used ZIP archives.
bool is_old_torch_file(std::string_view first_bytes);

}  // namespace headrace::formats
