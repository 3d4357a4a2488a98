#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "storage/remote/url.hpp"

namespace headrace::storage::remote {

using Headers = std::vector<std::pair<std::string, std::string>>;
using Bytes = std::span<const std::byte>;
/// Bytes that follow each other in a request, wherever they lie in memory.
using Body = std::vector<Bytes>;

std::uint64_t size_of(const Body& body);

/// A request.
struct Message {
  std::string method = "GET";
  Url url;
  Headers headers = {};
  Body body = {};
  /// Whether it is the first request for a new object, which says what that is to be like.
  bool creates = false;
  /// Whether it makes an object appear, which it may have done even if it seems to have failed.
  bool publishes = false;
  /// Whether doing it twice is as good as once. If not, a repeat may be refused for the very reason
  /// that the first, whose answer was lost, has succeeded.
  bool repeatable = true;
  std::string_view accepted_encoding = "identity";
};

struct Response {
  int status = 0;
  Headers headers = {};  ///< Their names are in lower case.
  std::string body = {};
  bool request_was_sent = false;  ///< Also if no answer came.
  bool is_chunked = false;

  bool succeeded() const { return status / 100 == 2; }
  /// Of a header that has one value. Empty if there is none.
  std::string_view header(std::string_view name) const;
  /// Of a header that is a list with commas, which may come as any number of lines.
  std::vector<std::string_view> items(std::string_view name) const;
};

/// Why a request failed. Whoever knows the action and the location makes an IoError of it.
class Fault : public std::runtime_error {
 public:
  Fault(int errno_value, const std::string& cause, bool may_pass = false)
      : std::runtime_error(cause), code(errno_value), passing(may_pass) {}

  int code;
  bool passing;  ///< Whether another attempt could fare better.
};

struct ContentRange {
  std::uint64_t start = 0;
  std::uint64_t end = 0;  ///< Equal to `start` for "bytes */total".
  std::optional<std::uint64_t> total = {};

  static std::optional<ContentRange> parse(std::string_view text);
};

/// Decimal digits and nothing else, up to the largest size of a file.
std::optional<std::uint64_t> whole_number(std::string_view text);

bool is_header_name(std::string_view name);
bool is_header_value(std::string_view value);

/// A server's words, made short and safe for a message.
std::string printable(std::string_view text);

}  // namespace headrace::storage::remote
