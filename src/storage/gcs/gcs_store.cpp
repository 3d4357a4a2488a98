#include "storage/gcs/exclusive_upload.hpp"
#include "storage/gcs/gcs_site.hpp"
#include "storage/s3/bucket_store.hpp"
#include "storage/s3/multipart.hpp"

namespace headrace::storage {
namespace {

class GcsStore final : public remote::BucketStore<remote::GcsSite> {
  std::shared_ptr<remote::UploadProtocol> upload_to(const std::shared_ptr<remote::GcsSite>& site,
                                                    bool exclusive) const override {
    if (exclusive) return std::make_shared<remote::ExclusiveUpload>(site);
    return std::make_shared<remote::Multipart>(site, exclusive);
  }
};

}  // namespace

const Store& gcs_store() {
  static constexpr GcsStore store;
  return store;
}

}  // namespace headrace::storage
