#pragma once

#include <string>

#include "formats/safetensors/replacement.hpp"

// Which checkpoint a save replaces. A save that loads would not find is refused here, with
// InvalidArgument, before it changes anything.
namespace headrace::safetensors {

struct SaveTarget {
  /// STEM.safetensors.index.json, whether or not the checkpoint will have an index.
  Location index;
  std::string stem;
  bool may_be_single = false;
  /// Whether whoever reads it looks only for the single file, which a server then gets too.
  bool prefers_single = false;
};

/// Asks the store whether a URL that could name a file names a folder.
bool is_folder_in_store(const Location& location);

/// `location` is a folder or the name of an index.
SaveTarget choose_target(const Location& location, const NewCheckpoint& checkpoint);

/// For a save to one file: throws if loads of its folder would take an older version instead.
void refuse_hidden_file(const Location& file);

}  // namespace headrace::safetensors
