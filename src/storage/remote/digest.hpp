#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// A hash of bytes that are given in order.
class Hash {
 public:
  enum class Kind : std::uint8_t { md5, sha1, sha256, sha512 };

  /// Throws a Fault if there is no libcrypto.
  static std::unique_ptr<Hash> start(Kind kind);

  Hash() = default;
  Hash(const Hash&) = delete;
  Hash& operator=(const Hash&) = delete;
  virtual ~Hash() = default;

  virtual void add(Bytes bytes) noexcept = 0;
  virtual std::string finish() = 0;
};

/// Its 16 bytes. Throws a Fault if there is no libcrypto.
std::string md5(const Body& body);

std::string base64(std::string_view plain);

}  // namespace headrace::storage::remote
