#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "formats/torch/excerpts.hpp"

// Where the records of a zip archive lie. Damage is InvalidArgument.
namespace headrace::torch {

struct ZipRecord {
  std::string name;
  std::uint64_t header = 0;  ///< The offset of its local header.
  std::uint64_t limit = 0;   ///< The offset at which something else begins.
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;  ///< Once it is unpacked.
  std::uint32_t crc = 0;
  std::uint16_t method = 0;
  std::uint64_t offset = 0;  ///< Of its data, once `locate` has found that.

  bool is_compressed() const noexcept { return method != 0; }
};

/// The records in the order of their offsets, or none if it has asked for more of the archive.
std::optional<std::vector<ZipRecord>> read_zip_directory(Excerpts& excerpts);

/// Checks the record's local header, and sets its offset. Returns false if it has asked for more of
/// the archive, and then for `more` bytes after the header as well.
bool locate(ZipRecord& record, Excerpts& excerpts, std::uint64_t more);

}  // namespace headrace::torch
