#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace headrace::torch {

struct IndexedItem {
  std::string name;
  std::string file;  ///< Within the checkpoint's folder.
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool is_archive = false;  ///< Only tensors that have no stream transform are sure to be.
};

/// The items that a distributed checkpoint's `.metadata` lists. Throws InvalidArgument.
std::vector<IndexedItem> parse_dcp_index(std::string_view pickle);

}  // namespace headrace::torch
