#include "storage/s3/s3_site.hpp"

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "base/logging.hpp"
#include "storage/name.hpp"
#include "storage/remote/xml.hpp"
#include "storage/s3/endpoints.hpp"
#include "storage/s3/signature.hpp"

namespace headrace::storage::remote {
namespace {

constexpr std::size_t longest_key = 1024;
constexpr std::size_t longest_label = 63;

/// Whether it can be one part of a host's name.
bool is_label(std::string_view text) {
  return !text.empty() && text.size() <= longest_label &&
         text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string_view::npos;
}

bool is_plain(std::string_view text) { return !text.empty() && encoded(text) == text; }

bool is_switched_on(const char* variable) {
  return base::normalised(from_environment({variable})) == "true";
}

bool is_about_region(const Response& refusal, const S3Error& error) {
  return refusal.status == 301 || error.code == "IllegalLocationConstraintException" ||
         (error.code == "AuthorizationHeaderMalformed" && !error.region.empty());
}

/// Whether other keys could fare better: these have expired, or been replaced.
bool is_about_keys(const S3Error& error) {
  constexpr std::array codes = {"ExpiredToken", "InvalidAccessKeyId", "InvalidToken",
                                "SignatureDoesNotMatch", "TokenRefreshRequired"};
  return std::ranges::count(codes, error.code) != 0;
}

/// S3 takes such a header with the request that creates an object, and may refuse it with others.
bool describes_object(const Headers::value_type& header) {
  constexpr std::array starts = {"content-",
                                 "x-amz-acl",
                                 "x-amz-grant-",
                                 "x-amz-meta-",
                                 "x-amz-object-lock-",
                                 "x-amz-server-side-encryption",
                                 "x-amz-storage-class",
                                 "x-amz-tagging",
                                 "x-amz-website-redirect-location"};
  const std::string name = base::normalised(header.first);
  // The caller's own key for encryption is needed with every part, and for reading.
  return !name.starts_with("x-amz-server-side-encryption-customer-") &&
         std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

bool is_about_checksums(const Headers::value_type& header) {
  return base::normalised(header.first).starts_with("x-amz-checksum-");
}

std::optional<Credentials> keys_from_variables() {
  Credentials found = {from_environment({"AWS_ACCESS_KEY_ID"}),
                       from_environment({"AWS_SECRET_ACCESS_KEY"}),
                       from_environment({"AWS_SESSION_TOKEN"})};
  if (found.access_key.empty() || found.secret_key.empty()) return {};
  return found;
}

}  // namespace

S3Error::S3Error(const Response& response) : region(response.header("x-amz-bucket-region")) {
  const Element error = Element::parse(response.body);
  if (error.name != "Error") return;
  code = error["Code"];
  message = error["Message"];
  if (region.empty()) region = error["Region"];
}

S3Site::S3Site(const std::string& url, const RemoteOptions& given)
    : CloudSite(url, given),
      first_region_(options.region),
      asks_for_crc_(std::ranges::none_of(options.headers, is_about_checksums)) {
  const Name name(url);
  bucket_ = name.authority;
  key_ = name.path.substr(name.path.empty() ? 0 : 1);
  // Ceph puts a tenant and a colon before it.
  const std::size_t colon = bucket_.find(':');
  const bool has_tenant = colon != std::string::npos;
  if (!is_plain(bucket_.substr(0, colon)) || (has_tenant && !is_plain(bucket_.substr(colon + 1))) ||
      bucket_.starts_with('.'))
    refuse("the bucket's name is not valid");
  if (key_.size() > longest_key) refuse(base::format("a key has at most {} bytes", longest_key));

  std::string endpoint = options.endpoint;
  if (endpoint.empty()) endpoint = from_environment({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  if (!endpoint.empty()) endpoint_ = parse_endpoint(endpoint);
  if (first_region_.empty()) first_region_ = from_environment({"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (first_region_.empty()) first_region_ = "us-east-1";
  if (!(endpoint_ ? is_plain(first_region_) : is_label(first_region_)))
    refuse("the region is not valid");
  region_key_ =
      base::format("{} {} {}", endpoint_ ? endpoint_->text() : "", first_region_, bucket_);
  fips_ = options.fips.value_or(is_switched_on("AWS_USE_FIPS_ENDPOINT"));
  dual_stack_ = options.dual_stack.value_or(is_switched_on("AWS_USE_DUALSTACK_ENDPOINT"));
  // A dot in the name would not match the wildcard in Amazon's certificate.
  bucket_in_host_ = options.addressing == Addressing::automatic
                        ? !endpoint_ && is_label(bucket_)
                        : options.addressing == Addressing::virtual_host;
  if (has_tenant && (bucket_in_host_ || !endpoint_)) {
    refuse("a bucket with a tenant needs an endpoint, and addressing by path");
  }
  choose_credentials(keys_from_variables(), "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
}

void S3Site::require_key() const {
  if (key_.empty()) refuse("it names no key: use s3://bucket/key");
}

bool S3Site::needs_equal_parts() const {
  return endpoint_ && endpoint_->authority.ends_with(".r2.cloudflarestorage.com");
}

std::string S3Site::region() const {
  const std::string named = known_region(region_key_);
  return named.empty() ? first_region_ : named;
}

Url S3Site::url() const {
  Url url = url_of(key_);
  if (!options.version_id.empty()) url.with("versionId", options.version_id);
  return url;
}

Url S3Site::url_of(std::string_view key) const {
  Url url = endpoint_ ? *endpoint_ : Url{"https", amazon_host(region(), fips_, dual_stack_), ""};
  if (bucket_in_host_) {
    url.authority = base::normalised(bucket_) + "." + url.authority;
  } else {
    url.path += "/" + encoded(bucket_);
  }
  if (bucket_in_host_ || !key.empty()) url.path.append("/").append(encoded(key, "/"));
  return url;
}

bool S3Site::sign(Message& message, Signing& signing) const {
  for (const auto& header : options.headers) {
    if (!message.creates && describes_object(header)) continue;
    // The caller's own checksum covers more of the way.
    if (base::normalised(header.first) == "content-md5") {
      std::erase_if(message.headers, [](const auto& own) { return own.first == "Content-MD5"; });
    }
    message.headers.push_back(header);
  }
  // The ETag of an object that comes in parts is no checksum of its bytes.
  signing.asks_for_crc = message.creates && message.method == "POST" && asks_for_crc_;
  if (signing.asks_for_crc) {
    message.headers.emplace_back("x-amz-checksum-algorithm", "CRC32C");
    message.headers.emplace_back("x-amz-checksum-type", "FULL_OBJECT");
  }
  signing.region = region();
  if (!fetch_credentials(signing)) return false;
  if (!signing.credentials) return true;
  if (signing.credentials->access_key.empty()) {
    throw Fault(EACCES, "S3 takes an access key and a secret key, not a token");
  }
  sign_v4(message, *signing.credentials, signing.region, std::chrono::system_clock::now());
  return true;
}

bool S3Site::adapt(const Response& refusal, const Signing& signing) {
  const S3Error error(refusal);
  if (is_about_keys(error)) return renew_credentials(signing);
  const bool misdirected = refusal.status == 301 || refusal.status == 307 || refusal.status == 400;
  if (misdirected && error.region != signing.region && is_label(error.region)) {
    base::log(LogLevel::info, "the bucket of '{}' is in the region {}", location, error.region);
    remember_region(region_key_, error.region);
    return true;
  }
  // Stores that lack such checksums each have their own words for that.
  const bool is_unknown = refusal.status == 400 || refusal.status == 501;
  if (!signing.asks_for_crc || !is_unknown || explain(refusal).passing) return false;
  base::log(LogLevel::info, "the store will keep no checksum of all of '{}'", location);
  asks_for_crc_ = false;
  return true;
}

Fault S3Site::explain(const Response& refusal) const {
  const S3Error error(refusal);
  if (is_about_region(refusal, error)) {
    return {EIO, base::format("wrong region or endpoint: the bucket is in {} (HTTP {})",
                              error.region.empty() ? "another" : printable(error.region),
                              refusal.status)};
  }
  // An error may also come as the body of a 200, which had been sent before the work was done.
  const bool internal = error.code == "InternalError" || error.code == "SlowDown" ||
                        error.code == "ServiceUnavailable";
  const std::string detail = error.message.empty() ? error.code : error.code + ": " + error.message;
  if (is_about_keys(error)) {
    return {EACCES,
            base::format("access is denied (HTTP {}, {})", refusal.status, printable(detail))};
  }
  Fault fault = fault_for(refusal.status, detail);
  // Bytes that were damaged on their way, and a conditional write that met another.
  constexpr std::array passing_codes = {"BadDigest", "ConditionalRequestConflict",
                                        "RequestTimeout"};
  fault.passing = fault.passing || std::ranges::count(passing_codes, error.code) != 0 ||
                  (refusal.succeeded() && internal);
  return fault;
}

}  // namespace headrace::storage::remote
