#pragma once

#include "storage/remote/cloud_site.hpp"

namespace headrace::storage::remote {

/// A blob in a container of Azure's Blob service. The key may be empty.
class AzureSite final : public CloudSite {
 public:
  AzureSite(const std::string& url, const RemoteOptions& given);

  const std::string& key() const noexcept { return key_; }
  /// Throws InvalidArgument unless the URL names a blob.
  void require_key() const;
  const Url& container_url() const noexcept { return container_; }

  Url url() const override;
  bool sign(Message& message, Signing& signing) const override;
  Fault explain(const Response& refusal) const override;

 private:
  void check_key() const;
  /// `host` is what the URL has after the container and an "@", if anything.
  void find_account(const std::string& host);
  void add_callers_headers(Message& message) const;

  std::string key_;
  Url container_;
};

}  // namespace headrace::storage::remote
