#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "formats/torch/zip_directory.hpp"

namespace headrace::torch {

/// Has libzip read only one of the short directories that differ in nothing but their CRCs, as
/// those of a distributed checkpoint's items of one size do. For each entry libzip converts a date,
/// for which the C library asks the file system about the time zone.
class KnownDirectories {
 public:
  /// Gives what `read_zip_directory` does.
  std::optional<std::vector<ZipRecord>> read(Excerpts& excerpts);

 private:
  /// By the size of the archive, and its bytes from the first entry on, without the CRCs.
  std::map<std::pair<std::uint64_t, std::string>, std::vector<ZipRecord>> known_;
};

}  // namespace headrace::torch
