#include "storage/gcs/exclusive_upload.hpp"
#include "storage/gcs/gcs_site.hpp"
#include "storage/remote/http_object.hpp"
#include "storage/s3/bucket.hpp"
#include "storage/s3/multipart.hpp"
#include "storage/store.hpp"

namespace headrace::storage {
namespace {

class GcsStore final : public Store {
 public:
  bool can_write() const noexcept override { return true; }
  bool can_list() const noexcept override { return true; }

  std::shared_ptr<Backend> open(const std::string& name,
                                const OpenOptions& options) const override {
    const auto site = std::make_shared<remote::GcsSite>(name, options.remote);
    site->require_key();
    remote::check_opening(*this, *site, options);
    if (options.mode == Mode::read) {
      return std::make_shared<remote::HttpObject>(site, options.remote.size);
    }
    const bool exclusive = options.mode == Mode::create;
    if (exclusive) {
      return remote::new_object(site, std::make_shared<remote::ExclusiveUpload>(site), exclusive);
    }
    return remote::new_object(site, std::make_shared<remote::Multipart>(site, exclusive),
                              exclusive);
  }

  void list(const std::string& folder, const RemoteOptions& options, bool recursive,
            const Lister& lister) const override {
    const auto site = std::make_shared<remote::GcsSite>(folder, options);
    remote::list_bucket(
        site, [site] { return site->bucket_url(); }, site->key(), recursive, lister);
  }

  void remove(const std::string& name, const RemoteOptions& options) const override {
    const auto site = std::make_shared<remote::GcsSite>(name, options);
    site->require_key();
    remote::delete_object(site);
  }
};

}  // namespace

const Store& gcs_store() {
  static constexpr GcsStore store;
  return store;
}

}  // namespace headrace::storage
