#include "storage/remote/cloud_site.hpp"

#include "base/failure.hpp"
#include "storage/name.hpp"
#include "storage/remote/xml.hpp"

namespace headrace::storage::remote {
namespace {

/// Whether others could fare better: these have expired, or been replaced.
bool is_about_credentials(const Response& refusal) {
  return refusal.status == 401 || Element::parse(refusal.body)["Code"] == "AuthenticationFailed";
}

}  // namespace

CloudSite::CloudSite(const std::string& url, const RemoteOptions& given) : Site(url, given) {
  for (const auto& header : options.headers) {
    if (!options.anonymous && base::normalised(header.first) == "authorization") {
      refuse("the header 'Authorization' can be given only with anonymous access");
    }
  }
}

void CloudSite::choose_credentials(std::optional<Credentials> from_variables,
                                   std::string_view advice) {
  if (options.anonymous) return;
  credentials_ = detail::CredentialCache::of(options.credentials);
  if (credentials_) return;
  if (!from_variables) {
    base::fail_io(
        EACCES, "open", location,
        base::format("there are no credentials: give some, {}, or ask for anonymous access",
                     advice));
  }
  credentials_ = std::make_shared<detail::CredentialCache>(std::move(*from_variables));
}

bool CloudSite::fetch_credentials(Signing& signing) const {
  if (!credentials_) return true;
  try {
    signing.credentials = credentials_->current(signing.first_asked);
  } catch (const Error& error) {
    throw Fault(EACCES, base::format("no credentials could be had: {}", error.what()));
  }
  if (signing.credentials) return true;
  if (base::Clock::now() - signing.first_asked < channel.stall_timeout) return false;
  throw Fault(ETIMEDOUT, "waiting for credentials timed out");
}

bool CloudSite::renew_credentials(const Signing& signing) const {
  return signing.credentials && credentials_->expire(*signing.credentials);
}

Url CloudSite::parse_endpoint(const std::string& text) const {
  Url endpoint = parse(is_url(text) ? text : "https://" + text, "the endpoint");
  if (!endpoint.query.empty()) refuse("the endpoint has a query: give a signature as the token");
  if (endpoint.path.ends_with('/')) endpoint.path.pop_back();
  return endpoint;
}

bool CloudSite::adapt(const Response& refusal, const Signing& signing) {
  return is_about_credentials(refusal) && renew_credentials(signing);
}

Fault CloudSite::explain(const Response& refusal) const {
  const Element error = Element::parse(refusal.body);
  const std::string code = error["Code"];
  const std::string message = error["Message"];
  Fault fault = fault_for(refusal.status, message.empty() ? code : code + ": " + message);
  // Bytes that were damaged on their way may well arrive whole the next time.
  if (code == "BadDigest" || code == "Md5Mismatch") fault.passing = true;
  if (is_about_credentials(refusal)) fault.code = EACCES;
  return fault;
}

}  // namespace headrace::storage::remote
