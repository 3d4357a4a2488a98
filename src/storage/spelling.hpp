#pragma once

#include <string>
#include <string_view>

namespace headrace::storage {

/// The one spelling of a location that the rest of the library knows: `~`, `~user` and `file:` URLs
/// become paths, and `s3a://` and `s3n://` become `s3://`. Applying it again changes nothing.
///
/// Throws InvalidArgument for a file on another host, and for a URL that was made into a path.
std::string respelled(std::string location);

/// A path in a form that `respelled` and `is_url` take for no more than a path.
std::string literal_path(std::string_view path);

}  // namespace headrace::storage
