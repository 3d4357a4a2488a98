#pragma once

#include <atomic>

#include "storage/gcs/gcs_site.hpp"
#include "storage/s3/multipart.hpp"

namespace headrace::storage::remote {

/// Makes an object only if there is none. Google's multipart uploads take no condition, so the
/// parts become a temporary object, which the store then copies under one.
class ExclusiveUpload final : public UploadProtocol,
                              public std::enable_shared_from_this<ExclusiveUpload> {
 public:
  explicit ExclusiveUpload(std::shared_ptr<GcsSite> site);

  void put_whole(Payload payload, Stop stop, Done done) override;
  void put_part(std::uint32_t index, Payload payload, Stop stop, Done done) override;
  void complete(Stop stop, Done done) override;
  void abort(const Done& done) noexcept override;

 private:
  void copy(Stop stop, const Done& done);
  void remove_temporary(const Done& done) noexcept;

  const std::shared_ptr<GcsSite> site_;
  const std::shared_ptr<GcsSite> temporary_;
  const std::shared_ptr<Multipart> parts_;
  std::atomic<bool> temporary_may_exist_ = false;
};

}  // namespace headrace::storage::remote
