#include <algorithm>
#include <array>

#include "storage/store.hpp"

namespace headrace::storage {
namespace {

constexpr auto all_schemes = std::to_array<Scheme>({
    {"http", Syntax::web, http_store},
    {"https", Syntax::web, http_store},
    {"s3", Syntax::key, s3_store, "aws"},
    {"s3a", Syntax::key, s3_store, "aws", "s3"},
    {"s3n", Syntax::key, s3_store, "aws", "s3"},
    {"hf", Syntax::name, hf_store, "hub"},
    {"gs", Syntax::key, gcs_store, "google"},
    {"gcs", Syntax::key, gcs_store, "google", "gs"},
    {"az", Syntax::name, azure_store, "azure"},
    {"abfs", Syntax::name, azure_store, "azure", "az"},
    {"abfss", Syntax::name, azure_store, "azure", "az"},
    {"wasb", Syntax::name, azure_store, "azure", "az"},
    {"wasbs", Syntax::name, azure_store, "azure", "az"},
    {"webhdfs", Syntax::hdfs, webhdfs_store},
    {"swebhdfs", Syntax::hdfs, webhdfs_store},
});

}  // namespace

std::span<const Scheme> schemes() { return all_schemes; }

const Scheme* find_scheme(std::string_view name) {
  const auto* const found = std::ranges::find(all_schemes, name, &Scheme::name);
  return found != all_schemes.end() ? found : nullptr;
}

}  // namespace headrace::storage
