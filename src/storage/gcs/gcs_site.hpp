#pragma once

#include "storage/remote/cloud_site.hpp"

namespace headrace::storage::remote {

/// An object in a bucket of Google Cloud Storage, by the XML API. The key may be empty.
class GcsSite final : public CloudSite {
 public:
  GcsSite(const std::string& url, const RemoteOptions& given);

  /// A site for a new, unique key in the same folder. Its messages still name this object.
  std::shared_ptr<GcsSite> temporary() const;

  const std::string& key() const noexcept { return key_; }
  /// Throws InvalidArgument unless the URL names an object.
  void require_key() const;
  Url bucket_url() const;
  /// "/bucket/key", percent-encoded.
  std::string resource() const;

  Url url() const override;
  bool sign(Message& message, Signing& signing) const override;

 private:
  std::string bucket_;
  std::string key_;
  Url endpoint_;
};

}  // namespace headrace::storage::remote
