#pragma once

#include "storage/remote/cloud_site.hpp"

namespace headrace::storage::remote {

/// What S3 says of a failure. All is empty if the answer holds no such thing.
struct S3Error {
  explicit S3Error(const Response& response);

  std::string code;
  std::string message;
  std::string region;  ///< Of the bucket.
};

/// A key in a bucket of S3, or of a store that speaks its protocol. The key may be empty.
class S3Site final : public CloudSite {
 public:
  S3Site(const std::string& url, const RemoteOptions& given);

  const std::string& key() const noexcept { return key_; }
  /// Throws InvalidArgument unless the URL names an object.
  void require_key() const;
  Url bucket_url() const { return url_of({}); }

  /// Cloudflare's R2 refuses an upload whose parts differ.
  bool needs_equal_parts() const;

  Url url() const override;
  bool sign(Message& message, Signing& signing) const override;
  bool adapt(const Response& refusal, const Signing& signing) override;
  Fault explain(const Response& refusal) const override;

 private:
  std::string region() const;
  Url url_of(std::string_view key) const;

  std::string bucket_;
  std::string key_;
  std::optional<Url> endpoint_;  // Amazon's follows from the region.
  bool bucket_in_host_ = false;
  bool fips_ = false;
  bool dual_stack_ = false;
  std::string first_region_;  // Until the store names another.
  std::string region_key_;
  std::atomic<bool> asks_for_crc_;  // Until the store refuses that.
};

}  // namespace headrace::storage::remote
