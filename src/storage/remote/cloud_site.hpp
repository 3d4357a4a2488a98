#pragma once

#include "storage/remote/credentials.hpp"
#include "storage/remote/site.hpp"

namespace headrace::storage::remote {

/// A site in a store that takes credentials, and describes a failure as S3 does.
class CloudSite : public Site {
 public:
  CloudSite(const std::string& url, const RemoteOptions& given);

  bool adapt(const Response& refusal, const Signing& signing) override;
  Fault explain(const Response& refusal) const override;

 protected:
  /// Takes the caller's credentials, or else `from_variables`. With neither it throws IoError,
  /// which ends with `advice`.
  void choose_credentials(std::optional<Credentials> from_variables, std::string_view advice);
  /// Puts them in `signing`, unless access is anonymous. Returns false if they are on the way.
  bool fetch_credentials(Signing& signing) const;
  /// The store has refused those in `signing`. Returns whether others can be had.
  bool renew_credentials(const Signing& signing) const;
  /// An endpoint as users write it. The result's path has no slash at its end.
  Url parse_endpoint(const std::string& text) const;

 private:
  std::shared_ptr<detail::CredentialCache> credentials_;  // Null if anonymous.
};

}  // namespace headrace::storage::remote
