#include "headrace/revision.hpp"

#include "storage/versioned_store.hpp"

namespace headrace {

Location pinned(const Location& location) { return pinned(std::vector{location}).front(); }

std::vector<Location> pinned(std::vector<Location> locations) {
  storage::Pins pins;
  for (Location& location : locations) {
    const Location::Named* const named = location.named();
    if (named == nullptr) continue;  // An open file was pinned when it was opened.
    std::string name = storage::pinned(named->name, named->remote, pins);
    if (name != named->name) location = Location(std::move(name), named->route, named->remote);
  }
  return locations;
}

}  // namespace headrace
