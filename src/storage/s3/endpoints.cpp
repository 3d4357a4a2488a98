#include "storage/s3/endpoints.hpp"

#include <array>
#include <map>
#include <mutex>

#include "base/fork.hpp"
#include "base/text.hpp"

namespace headrace::storage::remote {
namespace {

struct Partition {
  std::string_view prefix;  // Of its regions' names.
  std::string_view domain;
};

constexpr auto partitions = std::to_array<Partition>({
    {"cn-", "amazonaws.com.cn"},
    {"eusc-", "amazonaws.eu"},
    {"eu-isoe-", "cloud.adc-e.uk"},
    {"us-iso-", "c2s.ic.gov"},
    {"us-isob-", "sc2s.sgov.gov"},
    {"us-isof-", "csp.hci.ic.gov"},
});

// Forgetting one costs a request.
constexpr std::size_t most_known_regions = 4096;

struct KnownRegions {
  std::mutex mutex;
  std::map<std::string, std::string> by_bucket;
};
constinit base::PerProcess<KnownRegions> known_regions;

}  // namespace

std::string amazon_host(std::string_view region, bool fips, bool dual_stack) {
  std::string_view domain = "amazonaws.com";
  for (const Partition& partition : partitions) {
    if (region.starts_with(partition.prefix)) domain = partition.domain;
  }
  return base::format("s3{}{}.{}.{}", fips ? "-fips" : "", dual_stack ? ".dualstack" : "", region,
                      domain);
}

std::string known_region(const std::string& bucket) {
  const std::lock_guard lock(known_regions->mutex);
  const auto found = known_regions->by_bucket.find(bucket);
  return found != known_regions->by_bucket.end() ? found->second : std::string();
}

void remember_region(const std::string& bucket, const std::string& region) {
  const std::lock_guard lock(known_regions->mutex);
  if (known_regions->by_bucket.size() >= most_known_regions) known_regions->by_bucket.clear();
  known_regions->by_bucket[bucket] = region;
}

}  // namespace headrace::storage::remote
