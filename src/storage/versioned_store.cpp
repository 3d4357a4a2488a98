#include "storage/versioned_store.hpp"

namespace headrace::storage {

std::string pinned(const std::string& name, const RemoteOptions& options, Pins& pins) {
  const auto* const store = dynamic_cast<const VersionedStore*>(&store_of(name));
  return store != nullptr ? store->pinned(name, options, pins) : name;
}

}  // namespace headrace::storage
