#pragma once

#include <optional>
#include <vector>

#include "formats/safetensors/header.hpp"
#include "formats/tensors/stored_file.hpp"

namespace headrace::safetensors {

struct Shard {
  tensors::StoredFile file;
  Header header;
};

/// As `open_files`, and reads their headers, also side by side.
std::vector<std::optional<Shard>> open_shards(const std::vector<tensors::FileRequest>& requests);

}  // namespace headrace::safetensors
