#include "headrace/location.hpp"

#include "base/failure.hpp"
#include "engine/api/file_state.hpp"
#include "storage/name.hpp"
#include "storage/spelling.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

Location renamed(const Location& location, std::string_view relative, bool beside) {
  Location::Named named = detail::FileState::name_of(location);
  named.remote.size.reset();
  named.remote.version_id.clear();
  if (storage::remote::is_url(named.name)) {
    named.name = storage::remote::joined(named.name, relative, beside);
  } else {
    const fs::path path = named.name;
    named.name = storage::literal_path(((beside ? path.parent_path() : path) / relative).native());
  }
  return {std::move(named.name), named.route, std::move(named.remote)};
}

}  // namespace

Location::Location(std::string name, std::optional<Route> route, RemoteOptions remote) {
  name = storage::respelled(std::move(name));
  std::string shown = storage::remote::shown(name);
  value_ = std::make_shared<const Value>(
      Value{{std::move(name), route, std::move(remote)}, std::move(shown)});
}

Location::Location(const char* name, std::optional<Route> route, RemoteOptions remote)
    : Location(std::string(name), route, std::move(remote)) {}

Location::Location(const fs::path& path, std::optional<Route> route, RemoteOptions remote)
    : Location(path.string(), route, std::move(remote)) {}

const std::string& Location::name() const noexcept {
  return file_ ? file_->location() : value_->shown;
}

bool Location::is_local() const { return !storage::remote::is_url(name()); }

File Location::open(Mode mode, bool atomic) const {
  if (file_) return *file_;
  const auto& [name, route, remote] = value_->named;
  return File::open(name, {.mode = mode, .route = route, .atomic = atomic, .remote = remote});
}

Location Location::child(std::string_view relative) const {
  return renamed(*this, relative, /*beside=*/false);
}

Location Location::sibling(std::string_view relative) const {
  return renamed(*this, relative, /*beside=*/true);
}

Location::Named Location::without_secrets() const {
  Named named = detail::FileState::name_of(*this);
  named.name = storage::anchored(named.name);
  if (!is_local() && storage::remote::Name(named.name).has_secret()) {
    base::fail("cannot pass '{}' on: its URL has a user or a query, which may be a secret", name());
  }
  named.remote.headers.clear();
  named.remote.credentials = {};
  named.remote.delegation_token.clear();
  return named;
}

}  // namespace headrace
