#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/tensors/descriptor_share.hpp"
#include "headrace/error.hpp"
#include "headrace/location.hpp"
#include "storage/backend.hpp"

namespace headrace::tensors {

/// One file of a checkpoint, whose data must come from the same version as its header did.
struct StoredFile {
  std::string name;
  /// An open File, which is proof against replacement, unless the process has too many of those.
  Location location;
  FileStamp stamp = {};
  /// Absolute, for a local file that was given by name. Otherwise empty, and there is no identity.
  std::string path = {};
  storage::Identity identity = {};
  std::shared_ptr<const DescriptorShare> share = {};

  bool is_open() const noexcept { return location.file() != nullptr; }
  /// Whether its path, if it has one, still leads to the same file, unchanged.
  bool is_current() const;
  /// Call it after reading. Throws IoError (ESTALE) if that may have given another version's bytes.
  void require_unchanged() const;
  /// The same, after the last read. It also ends the check against a store's checksum.
  void finish() const;
};

struct FileRequest {
  Location location;
  bool may_be_missing = false;
};

/// Whether a server's answer may mean that there is no such file. A store that keeps its list of
/// names to itself says "forbidden".
bool may_be_missing(const IoError& error);

/// Opens the files side by side. Gives none for one that may be missing and is.
std::vector<std::optional<StoredFile>> open_files(const std::vector<FileRequest>& requests);

}  // namespace headrace::tensors
