#pragma once

#include <memory>
#include <string>

#include "storage/hf/hub_name.hpp"
#include "storage/remote/credentials.hpp"
#include "storage/remote/site.hpp"

namespace headrace::storage::hf {

/// A name on the Hub, and who asks for it. Its `url` is the file's resolving one.
class HubSite : public remote::Site {
 public:
  HubSite(const std::string& url, const RemoteOptions& given);

  /// As in "/api/models/owner/repository/`what`/revision".
  remote::Url api_url(std::string_view what) const;
  /// Whether the Hub would show both the same.
  bool asks_like(const HubSite& other) const;

  /// Adds nothing to a request for another origin.
  bool sign(remote::Message& message, remote::Signing& signing) const override;
  bool adapt(const remote::Response& refusal, const remote::Signing& signing) override;
  remote::Fault explain(const remote::Response& refusal) const override;

  const HubName name;

 protected:
  HubSite(const HubSite& other, remote::Url url);

 private:
  remote::Url endpoint_;
  std::shared_ptr<detail::CredentialCache> credentials_;  // Null if it sends no token.
};

/// The same, as served at the link to which the Hub has pointed. That it lacks the file does not
/// mean that the commit does.
class LinkSite final : public HubSite {
 public:
  /// What a Fault has for its code if a new link may help.
  static constexpr int refused = EACCES;

  LinkSite(const HubSite& hub, remote::Url link) : HubSite(hub, std::move(link)) {}

  remote::Fault explain(const remote::Response& refusal) const override;
};

}  // namespace headrace::storage::hf
