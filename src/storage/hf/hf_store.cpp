#include "base/failure.hpp"
#include "storage/hf/environment.hpp"
#include "storage/hf/hub_api.hpp"
#include "storage/hf/hub_cache.hpp"
#include "storage/hf/hub_file.hpp"
#include "storage/name.hpp"
#include "storage/versioned_store.hpp"

namespace headrace::storage::hf {
namespace {

[[noreturn]] void refuse_change(std::string_view action, const std::string& name) {
  base::fail<UnsupportedOperation>(
      "cannot {} '{}': the Hub can only be read; to change a repository, use huggingface_hub",
      action, remote::shown(name));
}

// Not ENOENT, as the Hub may well have it: Zarr would put fill values in the place of such a chunk.
[[noreturn]] void fail_offline(std::string_view action, const HubSite& site) {
  base::fail_io(ENETUNREACH, action, site.location,
                "HF_HUB_OFFLINE is set, and it is not in the cache at " +
                    cache_folder(site.options.cache_dir).string());
}

/// Null if the Hub must be asked.
std::shared_ptr<Backend> open_cached(const HubSite& site) {
  const HubCache cache(site);
  const std::optional<Status> held = cache.held();
  if (!held) {
    if (is_offline() && cache.is_known_missing()) {
      base::fail_io(ENOENT, "open", site.location, "the repository has no such file");
    }
    return nullptr;
  }
  if (held->is_folder) base::fail_io(EISDIR, "open", site.location);
  if (const auto given = site.options.size; given && *given != held->size) {
    base::fail_io(ESTALE, "open", site.location,
                  base::format("it has {} bytes, and not the size given, {}", held->size, *given));
  }
  try {
    // A batch or a checkpoint may name more files than there are descriptors.
    const std::string path = cache.path();
    return open_for_batch({.path = path, .location = path, .reads = true},
                          /*create=*/false);
  } catch (const IoError& error) {
    // A shared cache has files that only their owners may read.
    if (is_offline() || (error.code() != EACCES && error.code() != ENOENT)) throw;
    return nullptr;
  }
}

class HubStore final : public VersionedStore {
 public:
  bool can_list() const noexcept override { return true; }

  std::string pinned(const std::string& name, const RemoteOptions& options,
                     Pins& pins) const override {
    HubName parts(name);
    if (is_commit(parts.revision)) return name;
    const auto site = std::make_shared<HubSite>(name, options);
    std::string& commit = pins[site->api_url("revision").text()];
    if (commit.empty()) commit = is_offline() ? HubCache(*site).commit() : ask_for_commit(site);
    if (commit.empty()) fail_offline("open", *site);
    parts.revision = commit;
    return parts.text();
  }

  /// The engine pins a name before it opens it, so that this makes no request.
  std::shared_ptr<Backend> open(const std::string& name,
                                const OpenOptions& options) const override {
    if (options.mode != Mode::read) refuse_change("write", name);
    const auto site = site_of(name, options.remote);
    remote::check_opening(*this, *site, options);
    if (site->name.path.empty() || site->name.ends_with_slash) {
      base::fail_io(EISDIR, "open", site->location);
    }
    // Only what comes from the Hub is checked against its hashes.
    if (options.route != Route::remote && !options.remote.verify) {
      if (auto cached = open_cached(*site)) return cached;
    } else if (is_offline()) {
      base::fail_io(ENETUNREACH, "open", site->location,
                    base::format("HF_HUB_OFFLINE is set, and {} does not use the cache",
                                 options.remote.verify ? "'verify'" : "the route 'remote'"));
    }
    if (is_offline()) fail_offline("open", *site);
    return hub_file(site);
  }

  std::optional<Status> stat(const std::string& name, const RemoteOptions& options) const override {
    try {
      const auto site = site_of(name, options);
      if (!site->name.path.empty()) return Store::stat(site->location, options);
      list(site->location, options, /*recursive=*/false, [](auto&&...) { return false; });
      return Status{.is_folder = true};
    } catch (const IoError& error) {
      if (error.code() != ENOENT) throw;
      return {};
    }
  }

  void list(const std::string& folder, const RemoteOptions& options, bool recursive,
            const Lister& lister) const override {
    const auto site = site_of(folder, options);
    const HubCache cache(*site);
    if (cache.list(recursive, lister)) return;
    if (!is_offline()) return list_on_hub(site, recursive, lister);
    // Files that were downloaded one by one leave no record of the others.
    const std::optional<Status> held = cache.held();
    if (!held) fail_offline("list", *site);
    if (held->is_folder) local_store().list(cache.path(), {}, recursive, lister);
  }

  void remove(const std::string& name, const RemoteOptions& /*options*/) const override {
    refuse_change("remove", name);
  }

 private:
  std::shared_ptr<HubSite> site_of(const std::string& name, const RemoteOptions& options) const {
    Pins pins;
    return std::make_shared<HubSite>(pinned(name, options, pins), options);
  }
};

}  // namespace
}  // namespace headrace::storage::hf

const headrace::storage::Store& headrace::storage::hf_store() {
  static constexpr hf::HubStore store;
  return store;
}
