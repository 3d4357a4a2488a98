#include "storage/remote/digest.hpp"

#include <openssl/md5.h>
#include <openssl/sha.h>

#include "storage/remote/library.hpp"

namespace headrace::storage::remote {
namespace {

// Unlike EVP's, these calls take no lock that a fork could inherit, and work under a FIPS policy,
// which has nothing against a checksum.
template <class State>
struct HashCalls {
  HashCalls(const Library& library, const std::string& name, std::size_t digest_size)
      : size(digest_size) {
    library.find(start, (name + "_Init").c_str());
    library.find(add, (name + "_Update").c_str());
    library.find(finish, (name + "_Final").c_str());
  }

  std::size_t size;
  int (*start)(State*) = nullptr;
  int (*add)(State*, const void*, std::size_t) = nullptr;
  int (*finish)(unsigned char*, State*) = nullptr;
};

struct Hashes {
  HashCalls<MD5_CTX> md5;
  HashCalls<SHA_CTX> sha1;
  HashCalls<SHA256_CTX> sha256;
  HashCalls<SHA512_CTX> sha512;
};

Hashes load_hashes() {
  const Library library("checksums need OpenSSL's libcrypto",
                        {"libcrypto.so.3", "libcrypto.so.1.1"});
  return {{library, "MD5", MD5_DIGEST_LENGTH},
          {library, "SHA1", SHA_DIGEST_LENGTH},
          {library, "SHA256", SHA256_DIGEST_LENGTH},
          {library, "SHA512", SHA512_DIGEST_LENGTH}};
}

template <class State>
class LibraryHash final : public Hash {
 public:
  explicit LibraryHash(const HashCalls<State>& calls) : calls_(calls) { calls_.start(&state_); }

  void add(Bytes bytes) noexcept override { calls_.add(&state_, bytes.data(), bytes.size()); }
  std::string finish() override {
    std::string digest(calls_.size, '\0');
    calls_.finish(reinterpret_cast<unsigned char*>(digest.data()), &state_);
    return digest;
  }

 private:
  const HashCalls<State>& calls_;
  State state_ = {};
};

}  // namespace

std::unique_ptr<Hash> Hash::start(Kind kind) {
  const Hashes& all = loaded(load_hashes);
  if (kind == Kind::md5) return std::make_unique<LibraryHash<MD5_CTX>>(all.md5);
  if (kind == Kind::sha1) return std::make_unique<LibraryHash<SHA_CTX>>(all.sha1);
  if (kind == Kind::sha256) return std::make_unique<LibraryHash<SHA256_CTX>>(all.sha256);
  return std::make_unique<LibraryHash<SHA512_CTX>>(all.sha512);
}

std::string md5(const Body& body) {
  const auto hash = Hash::start(Hash::Kind::md5);
  for (const Bytes bytes : body) hash->add(bytes);
  return hash->finish();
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
