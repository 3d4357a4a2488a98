#pragma once

#include <cstdint>
#include <string>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// One kind of cyclic redundancy check. That of no bytes is 0. Those of neighbouring ranges can be
/// joined, so the ranges may arrive in any order.
struct Crc {
  unsigned bytes = 0;  ///< Of a value.
  std::uint64_t (*extended)(std::uint64_t crc, Bytes more) = nullptr;
  std::uint64_t (*joined)(std::uint64_t first, std::uint64_t second,
                          std::uint64_t second_size) = nullptr;

  /// A value's bytes, the highest first.
  std::string digest(std::uint64_t crc) const;
};

/// Throws a Fault if there is no zlib.
const Crc& zlib_crc32();
const Crc& crc32c();
const Crc& crc64nvme();

}  // namespace headrace::storage::remote
