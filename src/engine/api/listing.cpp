#include <algorithm>

#include "base/failure.hpp"
#include "engine/api/file_state.hpp"
#include "headrace/remote.hpp"
#include "storage/name.hpp"
#include "storage/store.hpp"

namespace headrace::remote {

Abilities abilities(const Location& location) {
  const storage::Store& store = storage::store_of(location.name());
  Abilities found = {.writes = store.can_write(), .lists = store.can_list()};
  if (location.is_local()) return found;
  const storage::remote::Name name(location.name());
  found.vendor = name.vendor;
  return found;
}

std::string last_name(const Location& location) {
  std::string name = location.name();
  name.erase(name.find_last_not_of('/') + 1);
  if (!location.is_local() && !storage::remote::Name(location.name()).is_literal()) {
    name = storage::remote::decoded(name);
  }
  // After decoding, so that an escaped slash cannot lead out of a folder.
  return name.substr(name.rfind('/') + 1);
}

std::optional<Entry> stat(const Location& location) {
  const Location::Named named = detail::FileState::name_of(location);
  const auto status = storage::store_of(named.name).stat(named.name, named.remote);
  if (!status) return {};
  return Entry{.size = status->size, .is_folder = status->is_folder};
}

bool exists(const Location& object) {
  if (object.is_local()) {
    const std::optional<Entry> found = stat(object);
    return found && !found->is_folder;
  }
  const Location::Named named = detail::FileState::name_of(object);
  try {
    storage::look_up(storage::Purpose::Need::presence, named.name, named.remote);
    return true;
  } catch (const IoError& error) {
    if (error.code() != ENOENT && error.code() != EISDIR) throw;
    return false;
  }
}

std::vector<Entry> list(const Location& folder, bool recursive) {
  const Location::Named named = detail::FileState::name_of(folder);
  std::vector<Entry> entries;
  const auto add = [&](std::string name, std::uint64_t size) {
    // Some tools make a folder by storing an empty object whose key ends with a slash.
    const bool is_folder = name.ends_with('/') && size == 0;
    if (is_folder) name.pop_back();
    if (!is_folder || !recursive) entries.push_back({std::move(name), size, is_folder});
    return true;
  };
  storage::store_of(named.name).list(named.name, named.remote, recursive, add);
  std::stable_sort(entries.begin(), entries.end(),
                   [](const Entry& a, const Entry& b) { return a.name < b.name; });
  return entries;
}

void remove(const Location& object) {
  const Location::Named named = detail::FileState::name_of(object);
  storage::store_of(named.name).remove(named.name, named.remote);
}

}  // namespace headrace::remote
