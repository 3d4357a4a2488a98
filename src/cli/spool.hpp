#pragma once

#include <filesystem>
#include <functional>

#include "headrace/file.hpp"

// A server that ignores ranges sends its object from the start for every read. So such an object is
// read just once, into a local file, from which parts can then be taken.
namespace headrace::cli {

/// Returns a copy of `from`, which is not empty, that takes room in `folder` but has no name.
/// `waiting` is called now and then, and what it throws stops the download.
File spool(const File& from, const std::filesystem::path& folder,
           const std::function<void(const Progress&)>& waiting);

}  // namespace headrace::cli
