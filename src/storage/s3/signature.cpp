#include "storage/s3/signature.hpp"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>
#include <map>
#include <sstream>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "storage/name.hpp"
#include "storage/remote/library.hpp"

namespace headrace::storage::remote {
namespace {

// Hashing a larger body would hold up the thread's other connections. TLS protects it as well.
constexpr std::uint64_t largest_signed_body = 256 * KiB;

using Digest = std::array<unsigned char, 32>;

struct Crypto {
  decltype(&EVP_sha256) sha256 = nullptr;
  decltype(&EVP_Digest) digest = nullptr;
  decltype(&HMAC) hmac = nullptr;
};

Crypto load_crypto() {
  const Library library("signing requests needs OpenSSL's libcrypto",
                        {"libcrypto.so.3", "libcrypto.so.1.1"});
  // If libcurl has not started it, its exit handler would come before our last requests.
  decltype(&OPENSSL_init_crypto) start = nullptr;
  library.find(start, "OPENSSL_init_crypto");
  if (start(OPENSSL_INIT_NO_ATEXIT, nullptr) != 1) library.refuse("it fails to start");
  Crypto calls;
  library.find(calls.sha256, "EVP_sha256");
  library.find(calls.digest, "EVP_Digest");
  library.find(calls.hmac, "HMAC");
  return calls;
}

void require(bool succeeded) {
  if (!succeeded) throw Fault(EIO, "OpenSSL cannot compute SHA-256");
}

std::string hex(const Digest& digest) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string text;
  for (const unsigned byte : digest) text += {digits[byte / 16], digits[byte % 16]};
  return text;
}

std::string sha256(std::string_view text) {
  Digest digest = {};
  const Crypto& crypto = loaded(load_crypto);
  require(crypto.digest(text.data(), text.size(), digest.data(), nullptr, crypto.sha256(),
                        nullptr) == 1);
  return hex(digest);
}

template <class Key>
Digest hmac(const Key& key, std::string_view text) {
  Digest digest = {};
  const Crypto& crypto = loaded(load_crypto);
  require(crypto.hmac(crypto.sha256(), key.data(), static_cast<int>(key.size()),
                      reinterpret_cast<const unsigned char*>(text.data()), text.size(),
                      digest.data(), nullptr) != nullptr);
  return digest;
}

std::string body_hash(const Body& body) {
  if (size_of(body) > largest_signed_body) return "UNSIGNED-PAYLOAD";
  std::string whole;
  for (const Bytes bytes : body) {
    whole.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return sha256(whole);
}

// Not by gmtime, which takes a lock that a forked child may find held.
std::string timestamp(std::chrono::system_clock::time_point now) {
  const auto day = std::chrono::floor<std::chrono::days>(now);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss time(std::chrono::floor<std::chrono::seconds>(now - day));
  return base::format("{:04}{:02}{:02}T{:02}{:02}{:02}Z", static_cast<int>(date.year()),
                      static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                      time.hours().count(), time.minutes().count(), time.seconds().count());
}

std::string canonical_query(const std::string& query) {
  Headers parameters;
  std::istringstream all(query);
  for (std::string one; std::getline(all, one, '&');) {
    const auto equals = std::min(one.find('='), one.size());
    parameters.emplace_back(encoded(decoded(one.substr(0, equals))),
                            encoded(decoded(one.substr(std::min(equals + 1, one.size())))));
  }
  std::sort(parameters.begin(), parameters.end());
  Url sorted;
  for (const auto& [name, value] : parameters) sorted.with(name, decoded(value));
  return sorted.query;
}

/// By name, with repeated ones joined, and runs of blanks made one.
std::map<std::string, std::string> canonical_headers(const Message& message) {
  std::map<std::string, std::string> headers = {{"host", message.url.authority}};
  for (const auto& [name, value] : message.headers) {
    const auto [entry, is_first] = headers.try_emplace(base::normalised(name));
    if (!is_first) entry->second += ',';
    std::istringstream words(value);
    const char* space = "";
    for (std::string word; words >> word; space = " ") entry->second.append(space).append(word);
  }
  return headers;
}

}  // namespace

std::string hmac_sha256(std::string_view key, std::string_view text) {
  const Digest digest = hmac(key, text);
  return {digest.begin(), digest.end()};
}

void sign_v4(Message& message, const Credentials& credentials, const std::string& region,
             std::chrono::system_clock::time_point now) {
  const std::string time = timestamp(now);
  const std::string date = time.substr(0, time.find('T'));
  const std::string payload = body_hash(message.body);
  message.headers.emplace_back("x-amz-content-sha256", payload);
  message.headers.emplace_back("x-amz-date", time);
  if (!credentials.session_token.empty()) {
    message.headers.emplace_back("x-amz-security-token", credentials.session_token);
  }

  std::string lines;
  std::string names;
  for (const auto& [name, value] : canonical_headers(message)) {
    lines += base::format("{}:{}\n", name, value);
    names += (names.empty() ? "" : ";") + name;
  }
  const std::string request = base::format(
      "{}\n{}\n{}\n{}\n{}\n{}", message.method, encoded(decoded(message.url.path), "/"),
      canonical_query(message.url.query), lines, names, payload);
  const std::string scope = base::format("{}/{}/s3/aws4_request", date, region);
  const Digest key =
      hmac(hmac(hmac(hmac("AWS4" + credentials.secret_key, date), region), "s3"), "aws4_request");
  const Digest signature =
      hmac(key, base::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", time, scope, sha256(request)));
  message.headers.emplace_back(
      "Authorization",
      base::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                   credentials.access_key, scope, names, hex(signature)));
}

}  // namespace headrace::storage::remote
