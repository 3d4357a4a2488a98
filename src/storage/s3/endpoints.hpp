#pragma once

#include <string>
#include <string_view>

// Where Amazon's buckets are.
namespace headrace::storage::remote {

/// The host of S3 in a region, in whichever of Amazon's partitions that lies.
std::string amazon_host(std::string_view region, bool fips, bool dual_stack);

/// The region that a store has named for a bucket, in this process; empty if it has named none.
/// `bucket` includes the store's endpoint.
std::string known_region(const std::string& bucket);
void remember_region(const std::string& bucket, const std::string& region);

}  // namespace headrace::storage::remote
