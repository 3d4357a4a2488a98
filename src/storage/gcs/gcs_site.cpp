#include "storage/gcs/gcs_site.hpp"

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "base/random_hex.hpp"
#include "storage/name.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::size_t longest_key = 1024;

/// Such a header belongs only with the request that creates an object.
bool describes_object(const std::string& name) {
  constexpr std::array starts = {"cache-control",       "content-",
                                 "x-goog-acl",          "x-goog-custom-time",
                                 "x-goog-meta-",        "x-goog-encryption-kms-key-name",
                                 "x-goog-object-lock-", "x-goog-storage-class"};
  return std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

std::string googles_endpoint() {
  const std::string universe = from_environment({"GOOGLE_CLOUD_UNIVERSE_DOMAIN"});
  return "https://storage." + (universe.empty() ? "googleapis.com" : universe);
}

}  // namespace

GcsSite::GcsSite(const std::string& url, const RemoteOptions& given) : CloudSite(url, given) {
  const Name name(url);
  bucket_ = name.authority;
  key_ = name.path.substr(name.path.empty() ? 0 : 1);
  if (bucket_.empty() || encoded(bucket_) != bucket_ || bucket_.starts_with('.')) {
    refuse("the bucket's name is not valid");
  }
  if (key_.size() > longest_key) refuse(base::format("a key has at most {} bytes", longest_key));
  if (key_.find_first_of("\r\n") != std::string::npos) refuse("a key cannot hold a line break");

  std::string endpoint = options.endpoint;
  if (endpoint.empty()) endpoint = from_environment({"STORAGE_EMULATOR_HOST"});
  const bool is_emulated = options.endpoint.empty() && !endpoint.empty();
  if (is_emulated && !is_url(endpoint)) endpoint = "http://" + endpoint;
  endpoint_ = parse_endpoint(endpoint.empty() ? googles_endpoint() : endpoint);
  // As with Google's own clients, an emulator is not shown the user's real token.
  if (is_emulated && !options.credentials) return;

  std::optional<Credentials> found;
  const auto token = from_environment({"GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"});
  if (!token.empty()) found = {.token = token};
  choose_credentials(std::move(found), "set GOOGLE_OAUTH_ACCESS_TOKEN");
}

std::shared_ptr<GcsSite> GcsSite::temporary() const {
  auto site = std::make_shared<GcsSite>(location, options);
  site->key_ = key_.substr(0, key_.rfind('/') + 1) + ".headrace-" + base::random_hex(32);
  return site;
}

void GcsSite::require_key() const {
  if (key_.empty()) refuse("it names no key: use gs://bucket/key");
  if (key_ == "." || key_ == "..") refuse("a key cannot be '.' or '..'");
}

Url GcsSite::bucket_url() const {
  Url url = endpoint_;
  url.path += "/" + bucket_;
  return url;
}

std::string GcsSite::resource() const {
  return base::format("/{}/{}", bucket_, encoded(key_, "/"));
}

Url GcsSite::url() const {
  Url url = endpoint_;
  url.path += resource();
  if (!options.version_id.empty()) url.with("generation", options.version_id);
  return url;
}

bool GcsSite::sign(Message& message, Signing& signing) const {
  if (!fetch_credentials(signing)) return false;
  // The store knows the standard condition only for reading.
  std::ranges::replace(message.headers, Headers::value_type("If-None-Match", "*"),
                       Headers::value_type("x-goog-if-generation-match", "0"));
  for (const auto& header : options.headers) {
    const std::string name = base::normalised(header.first);
    if (!message.creates && describes_object(name)) continue;
    // The caller's own checksum covers more of the way.
    if (name == "content-md5") {
      std::erase_if(message.headers, [](const auto& own) { return own.first == "Content-MD5"; });
    }
    message.headers.push_back(header);
  }
  if (!signing.credentials) return true;
  if (signing.credentials->token.empty()) {
    throw Fault(EACCES, "gs:// takes a token: HMAC keys are for s3:// with Google's endpoint");
  }
  message.headers.emplace_back("Authorization", "Bearer " + signing.credentials->token);
  return true;
}

}  // namespace headrace::storage::remote
