#include "storage/s3/bucket_store.hpp"
#include "storage/s3/multipart.hpp"
#include "storage/s3/s3_site.hpp"

namespace headrace::storage {
namespace {

class S3Store final : public remote::BucketStore<remote::S3Site> {
  std::shared_ptr<remote::UploadProtocol> upload_to(const std::shared_ptr<remote::S3Site>& site,
                                                    bool exclusive) const override {
    return std::make_shared<remote::Multipart>(site, exclusive, site->needs_equal_parts());
  }
};

}  // namespace

const Store& s3_store() {
  static constexpr S3Store store;
  return store;
}

}  // namespace headrace::storage
