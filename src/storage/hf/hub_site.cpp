#include "storage/hf/hub_site.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "storage/hf/environment.hpp"
#include "storage/name.hpp"

namespace headrace::storage::hf {
namespace {

using remote::Fault;
using remote::Response;

constexpr std::string_view bad_token = "Invalid credentials in Authorization header";

std::shared_ptr<detail::CredentialCache> token_source(const RemoteOptions& options) {
  const bool in_headers = std::ranges::any_of(options.headers, [](const auto& header) {
    return base::normalised(header.first) == "authorization";
  });
  if (options.anonymous || in_headers) return nullptr;
  // Keys without a token are meant for another store.
  const auto& given = detail::CredentialCache::of(options.credentials);
  if (given && !(given->fixed && given->fixed->token.empty())) return given;
  std::string token = stored_token();
  if (token.empty()) return nullptr;
  return detail::CredentialCache::of(Credentials{.token = std::move(token)});
}

}  // namespace

HubSite::HubSite(const std::string& url, const RemoteOptions& given)
    : Site(url, given),
      name(url),
      endpoint_(
          parse(options.endpoint.empty() ? default_endpoint() : options.endpoint, "the endpoint")),
      credentials_(token_source(options)) {
  if (!options.version_id.empty()) refuse("the Hub has no version_id: write repository@revision");
  if (options.cache_dir.find('\0') != std::string::npos) refuse("cache_dir holds a null character");
  while (endpoint_.path.ends_with('/')) endpoint_.path.pop_back();
  url_ = endpoint_;
  url_.path += base::format("/{}/resolve/{}/{}", name.place(), remote::encoded(name.revision),
                            remote::encoded(name.path, "/"));
}

HubSite::HubSite(const HubSite& other, remote::Url url)
    : Site(other.location, other.options),
      name(other.name),
      endpoint_(other.endpoint_),
      credentials_(other.credentials_) {
  url_ = std::move(url);
  is_read = other.is_read;
}

remote::Url HubSite::api_url(std::string_view what) const {
  remote::Url address = endpoint_;
  address.path += base::format("/api/{}/{}/{}/{}", name.kind, name.repository, what,
                               remote::encoded(name.revision));
  return address;
}

bool HubSite::asks_like(const HubSite& other) const {
  const auto& theirs = other.credentials_;
  const bool same_token = credentials_ == theirs || (credentials_ && theirs && theirs->fixed &&
                                                     credentials_->fixed == theirs->fixed);
  return same_token && options.headers == other.options.headers &&
         channel.ca_file == other.channel.ca_file;
}

bool HubSite::sign(remote::Message& message, remote::Signing& signing) const {
  if (message.url.origin() != endpoint_.origin()) return true;
  Site::sign(message, signing);
  if (!credentials_) return true;
  try {
    signing.credentials = credentials_->current(signing.first_asked);
  } catch (const Error& error) {
    throw Fault(EACCES, base::format("no token could be had: {}", error.what()));
  }
  if (!signing.credentials) {
    if (base::Clock::now() - signing.first_asked < channel.stall_timeout) return false;
    throw Fault(ETIMEDOUT, "waiting for a token timed out");
  }
  if (const std::string& token = signing.credentials->token; !token.empty()) {
    message.headers.emplace_back("Authorization", "Bearer " + token);
  }
  return true;
}

bool HubSite::adapt(const Response& refusal, const remote::Signing& signing) {
  return refusal.status == 401 && signing.credentials && credentials_->expire(*signing.credentials);
}

// Under a commit, only a file's own absence is ENOENT. Zarr takes that for a chunk of fill values,
// which a worker that lacks the token must not get for every chunk.
Fault HubSite::explain(const Response& refusal) const {
  const std::string_view code = refusal.header("x-error-code");
  const std::string_view words = refusal.header("x-error-message");
  const bool pinned = is_commit(name.revision);
  const auto because = [&](int errno_value, const std::string& cause) {
    return Fault(errno_value, base::format("{} (HTTP {})", cause, refusal.status));
  };
  const char* const advice = credentials_
                                 ? "the token does not give access"
                                 : "no token was given: set HF_TOKEN, or run `hf auth login`";
  if (code == "EntryNotFound") return because(ENOENT, "the repository has no such file or folder");
  if (code == "RevisionNotFound") {
    return because(pinned ? ESTALE : ENOENT,
                   base::format("the repository has no revision '{}'", name.revision));
  }
  if (code == "GatedRepo") {
    return because(EACCES, base::format("the repository is gated, and {}; its page on the Hub "
                                        "says how to get access",
                                        advice));
  }
  if (words == bad_token) return because(EACCES, "the token is not valid, or has expired");
  // The Hub gives a stranger the same answer for both.
  if (code == "RepoNotFound" || refusal.status == 401) {
    return because(pinned ? EACCES : ENOENT,
                   base::format("there is no such repository, or it is private and {}", advice));
  }
  // Words that quote a token are left out.
  return fault_for(refusal.status, words.find("hf_") == std::string_view::npos ? words : code);
}

Fault LinkSite::explain(const Response& refusal) const {
  const bool is_hubs =
      !refusal.header("x-error-code").empty() || !refusal.header("x-error-message").empty();
  Fault fault = HubSite::explain(refusal);
  if (is_hubs || fault.passing || refusal.status / 100 != 4) return fault;
  return {refused, base::format("the Hub's link to it is refused (HTTP {})", refusal.status)};
}

}  // namespace headrace::storage::hf
