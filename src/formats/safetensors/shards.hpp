#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/safetensors/descriptor_share.hpp"
#include "formats/safetensors/header.hpp"
#include "storage/backend.hpp"

namespace headrace::safetensors {

/// One file of a checkpoint, whose data must come from the same version as its header did.
struct Shard {
  std::string name;
  /// An open File, which is proof against replacement, unless the process has too many of those.
  Location location;
  FileStamp stamp = {};
  /// Absolute, for a local file that was given by name. Otherwise empty, and there is no identity.
  std::string path = {};
  storage::Identity identity = {};
  std::shared_ptr<const DescriptorShare> share = {};
  Header header = {};

  bool is_open() const noexcept { return location.file() != nullptr; }
  /// Whether its path, if it has one, still leads to the same file, unchanged.
  bool is_current() const;
  /// Call it after reading. Throws IoError (ESTALE) if that may have given another version's bytes.
  void require_unchanged() const;
};

struct ShardRequest {
  Location location;
  bool may_be_missing = false;
};

/// Opens the files and reads their headers, side by side. Gives none for one that may be missing
/// and is.
std::vector<std::optional<Shard>> open_shards(const std::vector<ShardRequest>& requests);

}  // namespace headrace::safetensors
