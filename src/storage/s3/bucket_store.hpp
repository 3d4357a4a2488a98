#pragma once

#include "storage/remote/http_object.hpp"
#include "storage/s3/bucket.hpp"
#include "storage/store.hpp"

namespace headrace::storage::remote {

/// A store that is read, listed and emptied as S3 is. `BucketSite` has the members `key`,
/// `require_key` and `bucket_url`.
template <class BucketSite>
class BucketStore : public Store {
 public:
  bool can_write() const noexcept final { return true; }
  bool can_list() const noexcept final { return true; }

  std::shared_ptr<Backend> open(const std::string& name, const OpenOptions& options) const final {
    const auto site = std::make_shared<BucketSite>(name, options.remote);
    site->require_key();
    check_opening(*this, *site, options);
    if (options.mode == Mode::read) return std::make_shared<HttpObject>(site, options.remote.size);
    const bool exclusive = options.mode == Mode::create;
    return new_object(site, upload_to(site, exclusive), exclusive);
  }

  void list(const std::string& folder, const RemoteOptions& options, bool recursive,
            const Lister& lister) const final {
    const auto site = std::make_shared<BucketSite>(folder, options);
    list_bucket(site, [site] { return site->bucket_url(); }, site->key(), recursive, lister);
  }

  void remove(const std::string& name, const RemoteOptions& options) const final {
    const auto site = std::make_shared<BucketSite>(name, options);
    site->require_key();
    delete_object(site);
  }

 protected:
  ~BucketStore() = default;

 private:
  virtual std::shared_ptr<UploadProtocol> upload_to(const std::shared_ptr<BucketSite>& site,
                                                    bool exclusive) const = 0;
};

}  // namespace headrace::storage::remote
