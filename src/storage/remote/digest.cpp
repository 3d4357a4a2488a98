#include "storage/remote/digest.hpp"

#include <openssl/md5.h>

#include "storage/remote/library.hpp"

namespace headrace::storage::remote {
namespace {

// Unlike EVP's, these calls take no lock that a fork could inherit, and work under a FIPS policy,
// which has nothing against a checksum.
struct Md5Calls {
  int (*start)(MD5_CTX*) = nullptr;
  int (*add)(MD5_CTX*, const void*, std::size_t) = nullptr;
  int (*finish)(unsigned char*, MD5_CTX*) = nullptr;
};

Md5Calls load_md5() {
  const Library library("checksums need OpenSSL's libcrypto",
                        {"libcrypto.so.3", "libcrypto.so.1.1"});
  Md5Calls calls;
  library.find(calls.start, "MD5_Init");
  library.find(calls.add, "MD5_Update");
  library.find(calls.finish, "MD5_Final");
  return calls;
}

}  // namespace

std::string md5(const Body& body) {
  const Md5Calls& calls = loaded(load_md5);
  MD5_CTX state = {};
  calls.start(&state);
  for (const Bytes bytes : body) calls.add(&state, bytes.data(), bytes.size());
  std::string digest(MD5_DIGEST_LENGTH, '\0');
  calls.finish(reinterpret_cast<unsigned char*>(digest.data()), &state);
  return digest;
}

std::string base64(std::string_view plain) {
  constexpr std::string_view digits =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (std::size_t at = 0; at < plain.size(); at += 3) {
    const std::string_view group = plain.substr(at, 3);
    unsigned bits = 0;
    for (std::size_t i = 0; i < 3; ++i) {
      bits = bits << 8U | (i < group.size() ? static_cast<unsigned char>(group[i]) : 0U);
    }
    for (std::size_t i = 0; i < 4; ++i) {
      text += i <= group.size() ? digits[(bits >> (18 - 6 * i)) % 64] : '=';
    }
  }
  return text;
}

}  // namespace headrace::storage::remote
