#pragma once

#include "storage/remote/credentials.hpp"
#include "storage/remote/site.hpp"

namespace headrace::storage::remote {

/// A site in a store that takes a bearer token, and describes a failure as S3 does.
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
  /// An endpoint as users write it. The result's path has no slash at its end.
  Url parse_endpoint(const std::string& text) const;

 private:
  std::shared_ptr<detail::CredentialCache> credentials_;  // Null if anonymous.
};

/// 32 hexadecimal digits that no other call gives, in any process.
std::string unique_name();

}  // namespace headrace::storage::remote
