#include "storage/azure/azure_site.hpp"

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "storage/azure/account.hpp"
#include "storage/azure/shared_key.hpp"
#include "storage/name.hpp"
#include "storage/remote/checksum.hpp"

namespace headrace::storage::remote {
namespace {

// New enough to list folders as such, and names that XML cannot hold.
constexpr const char* protocol_version = "2021-12-02";
constexpr std::size_t longest_name = 1024;  // In characters.

/// Whether it is the query of a shared access signature. No bearer token has such a part.
bool is_signature(std::string_view text) {
  return text.starts_with("sig=") || text.find("&sig=") != std::string_view::npos ||
         text.find("?sig=") != std::string_view::npos;
}

/// Throws for one that messages would give away.
std::string without_secret(const std::string& url) {
  const Name name(url);
  if (name.authority.substr(0, name.authority.rfind('@') + 1).find(':') != std::string_view::npos ||
      (url.find('?') != std::string::npos && is_signature(url))) {
    base::fail(
        "cannot open a URL of Azure that holds a key or a signature: give that as an option");
  }
  return url;
}

/// With a list of blocks, these would describe the list. Under another name they are the blob's.
bool is_standard_property(const std::string& name) {
  return name == "cache-control" || name.starts_with("content-");
}

/// Such a header belongs only with the request that makes a blob appear.
bool describes_blob(const std::string& name) {
  constexpr std::array starts = {"x-ms-access-tier", "x-ms-blob-", "x-ms-immutability-policy-",
                                 "x-ms-legal-hold",  "x-ms-meta-", "x-ms-tags"};
  return is_standard_property(name) ||
         std::ranges::any_of(starts, [&](const char* start) { return name.starts_with(start); });
}

}  // namespace

AzureSite::AzureSite(const std::string& url, const RemoteOptions& given)
    : CloudSite(without_secret(url), given) {
  const Name name(url);
  key_ = name.path.substr(name.path.empty() ? 0 : 1);
  check_key();
  const auto at = name.authority.find('@');
  const std::string container(name.authority.substr(0, at));
  if (container.empty() || encoded(container, "$") != container ||
      container.find('.') != std::string::npos) {
    refuse("the container's name is not valid: use az://container@account/key");
  }
  std::string host;
  if (at != std::string_view::npos) {
    host = base::normalised(name.authority.substr(at + 1));
    if (host.empty() || encoded(host) != host) refuse("the account's name is not valid");
  }
  find_account(host);
  container_.path += "/" + container;
}

void AzureSite::check_key() const {
  const auto starts_character = [](char c) { return (static_cast<unsigned char>(c) >> 6U) != 2; };
  if (static_cast<std::size_t>(std::ranges::count_if(key_, starts_character)) > longest_name) {
    refuse(base::format("a key has at most {} characters", longest_name));
  }
  const std::string path = "/" + key_ + "/";
  for (const char* part : {"\\", "/./", "/../"}) {
    if (path.find(part) == std::string::npos) continue;
    refuse("Azure would take a key with a backslash, or a part '.' or '..', for another");
  }
}

void AzureSite::find_account(const std::string& host) {
  AzureAccount account = AzureAccount::from_variables();
  if (const std::string name = host.substr(0, host.find('.'));
      !host.empty() && name != account.name) {
    // What the variables say of one account must not reach another.
    if (!account.name.empty() || !account.endpoint.empty()) account = {};
    account.name = name;
    account.endpoint.clear();
  }
  if (!options.endpoint.empty()) account.endpoint = options.endpoint;
  if (account.endpoint.empty()) {
    if (account.name.empty()) {
      refuse(
          "it names no account: use az://container@account/key, or set AZURE_STORAGE_ACCOUNT_NAME");
    }
    const auto endpoint = azures_endpoint(host.empty() ? account.name : host);
    if (!endpoint)
      refuse("the host is not one of Azure's: give its address as the option 'endpoint'");
    account.endpoint = *endpoint;
  }
  container_ = parse_endpoint(account.endpoint);

  std::optional<Credentials> found;
  if (!account.key.empty() && !account.name.empty()) {
    found = {.access_key = account.name, .secret_key = account.key};
  } else if (!account.signature.empty()) {
    found = {.token = account.signature};
  }
  choose_credentials(
      std::move(found),
      "set AZURE_STORAGE_SAS_TOKEN, or AZURE_STORAGE_ACCOUNT_NAME and AZURE_STORAGE_ACCOUNT_KEY");
}

void AzureSite::require_key() const {
  if (key_.empty()) refuse("it names no key: use az://container/key");
}

Url AzureSite::url() const {
  Url url = container_;
  url.path += "/" + encoded(key_, "/");
  if (!options.version_id.empty()) url.with("versionid", options.version_id);
  return url;
}

void AzureSite::add_callers_headers(Message& message) const {
  bool has_version = false;
  for (const auto& [given_name, value] : options.headers) {
    const std::string name = base::normalised(given_name);
    if (!message.creates && describes_blob(name)) continue;
    if (name == own_azure_checksum) continue;  // It has come along with another blob's metadata.
    message.headers.emplace_back(is_standard_property(name) ? "x-ms-blob-" + name : given_name,
                                 value);
    has_version = has_version || name == "x-ms-version";
  }
  if (!has_version) message.headers.emplace_back("x-ms-version", protocol_version);
}

bool AzureSite::sign(Message& message, Signing& signing) const {
  if (!fetch_credentials(signing)) return false;
  add_callers_headers(message);
  message.headers.emplace_back("x-ms-date", http_date(std::chrono::system_clock::now()));
  if (!signing.credentials) return true;
  const Credentials& credentials = *signing.credentials;
  if (credentials.token.empty()) {
    sign_with_shared_key(message, credentials.access_key, credentials.secret_key);
  } else if (is_signature(credentials.token)) {
    const std::string_view signature = credentials.token;
    if (!message.url.query.empty()) message.url.query += '&';
    message.url.query += encoded(signature.substr(signature.find('?') + 1), "%&=");
  } else {
    message.headers.emplace_back("Authorization", "Bearer " + credentials.token);
  }
  return true;
}

Fault AzureSite::explain(const Response& refusal) const {
  const std::string_view code = refusal.header("x-ms-error-code");
  if (code == "BlobAlreadyExists") return {EEXIST, base::describe_errno(EEXIST)};
  if (code == "DirectoryIsNotEmpty") return {EISDIR, base::describe_errno(EISDIR)};
  if (code == "InvalidBlockList") {
    return {ESTALE,
            "the store has dropped its blocks, as it does when another writer publishes the blob "
            "first (InvalidBlockList)"};
  }
  if (code == "InvalidBlobOrBlock") {
    return {EIO,
            "another program has left unpublished blocks under that name: write an empty blob "
            "there to drop them (InvalidBlobOrBlock)"};
  }
  return CloudSite::explain(refusal);
}

}  // namespace headrace::storage::remote
