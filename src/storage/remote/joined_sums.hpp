#pragma once

#include <map>
#include <memory>
#include <vector>

#include "storage/extras.hpp"
#include "storage/remote/checksum.hpp"
#include "storage/remote/remote.hpp"

// Checking an object by the sums of reads that may overlap and leave gaps, as those of several
// processes do.
namespace headrace::storage::remote {

/// How many bytes lie in at least one of their ranges.
std::uint64_t bytes_covered(const std::vector<RangeSum>& sums);

/// Throws base::Damage unless all the sums agree with `checksum`, which is a CRC. It fetches only
/// the gaps, and the ranges that overlap another. It waits.
void check_by_joining(const std::shared_ptr<Remote>& object, const Checksum& checksum,
                      std::vector<RangeSum> sums);

/// Throws base::Damage unless a second fetch gave the same CRC as a read did.
void require_same_sum(const Remote& object, const RangeSum& read, std::uint64_t fetched);

/// The CRC of a range, from those of all that comes before its start and before its end.
inline std::uint64_t sum_between(const Crc& crc,
                                 const std::map<std::uint64_t, std::uint64_t>& before,
                                 Bounds range) {
  return crc.joined(before.at(range.start), before.at(range.end), range.end - range.start);
}

}  // namespace headrace::storage::remote
