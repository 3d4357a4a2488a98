#pragma once

#include <map>
#include <memory>
#include <vector>

#include "storage/remote/crc.hpp"
#include "storage/remote/remote.hpp"

namespace headrace::storage::remote {

/// Reads ascending `ranges`, several parts at a time, and keeps none of their bytes. It waits, and
/// an InterruptScope may end it.
///
/// Returns, for each of the `marks`, the `crc` of all that it read before that offset.
std::map<std::uint64_t, std::uint64_t> read_and_drop(const std::shared_ptr<Remote>& object,
                                                     const std::vector<Bounds>& ranges,
                                                     const std::vector<std::uint64_t>& marks = {},
                                                     const Crc& crc = crc32c());

}  // namespace headrace::storage::remote
