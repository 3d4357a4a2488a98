#include "storage/store.hpp"

#include "base/failure.hpp"
#include "storage/name.hpp"

namespace headrace::storage {
namespace {

/// As in "s3://, gs://".
template <class Wanted>
std::string schemes_that(Wanted wanted) {
  std::string names;
  for (const Scheme& scheme : schemes()) {
    if (!scheme.same_as.empty() || !wanted(scheme.store())) continue;
    names += base::format("{}{}://", names.empty() ? "" : ", ", scheme.name);
  }
  return names;
}

}  // namespace

std::optional<Status> Store::stat(const std::string& name, const RemoteOptions& options) const {
  const std::string_view path = remote::Name(name).path;
  if (!can_list() || !(path.empty() || path.ends_with('/'))) {
    try {
      return Status{look_up(Purpose::Need::size, name, options)};
    } catch (const IoError& error) {
      if (error.code() == EISDIR) return Status{.is_folder = true};
      if (error.code() != ENOENT) throw;
    }
  }
  if (!can_list()) return {};
  bool has_entries = false;
  try {
    list(name, options, /*recursive=*/false, [&](const std::string&, std::uint64_t) {
      has_entries = true;
      return false;
    });
  } catch (const IoError& error) {
    // One who may read need not be allowed to list.
    if (error.code() == ENOENT || (error.code() == EACCES && !path.empty())) return {};
    throw;
  }
  if (!has_entries && path.size() > 1) return {};
  return Status{.is_folder = true};
}

void Store::list(const std::string& folder, const RemoteOptions& /*options*/, bool /*recursive*/,
                 const Lister& /*lister*/) const {
  base::fail<UnsupportedOperation>("cannot list '{}': of URLs, only {} can be listed",
                                   remote::shown(folder),
                                   schemes_that(std::mem_fn(&Store::can_list)));
}

void Store::remove(const std::string& name, const RemoteOptions& /*options*/) const {
  base::fail<UnsupportedOperation>("cannot remove '{}': of URLs, only {} can be removed",
                                   remote::shown(name),
                                   schemes_that(std::mem_fn(&Store::can_write)));
}

void require_writable(const Store& store, const std::string& location) {
  if (store.can_write()) return;
  base::fail<UnsupportedOperation>("cannot write '{}': of URLs, only {} can be written",
                                   remote::shown(location),
                                   schemes_that(std::mem_fn(&Store::can_write)));
}

const Store& store_of(const std::string& location) {
  if (!remote::is_url(location)) return local_store();
  if (const Scheme* scheme = find_scheme(remote::Name(location).scheme)) return scheme->store();
  if (location.find('\0') != std::string::npos) base::fail("a URL cannot contain a null character");
  base::fail("cannot open '{}': the scheme is unknown: use {}", remote::shown(location),
             schemes_that([](const Store&) { return true; }));
}

}  // namespace headrace::storage
