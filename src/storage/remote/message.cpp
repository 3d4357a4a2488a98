#include "storage/remote/message.hpp"

#include <algorithm>
#include <charconv>

#include "base/bytes.hpp"
#include "base/text.hpp"
#include "storage/name.hpp"

namespace headrace::storage::remote {
namespace {

bool is_control(char c) { return static_cast<unsigned char>(c) < ' ' || c == '\x7f'; }

}  // namespace

std::uint64_t size_of(const Body& body) {
  std::uint64_t size = 0;
  for (const Bytes bytes : body) size += bytes.size();
  return size;
}

std::string_view Response::header(std::string_view name) const {
  const auto found = std::find_if(headers.begin(), headers.end(),
                                  [&](const auto& header) { return header.first == name; });
  return found != headers.end() ? std::string_view(found->second) : std::string_view();
}

std::vector<std::string_view> Response::items(std::string_view name) const {
  std::vector<std::string_view> found;
  for (const auto& [key, value] : headers) {
    for (std::string_view rest = value; key == name && !rest.empty();) {
      const std::string_view item = rest.substr(0, rest.find(','));
      rest.remove_prefix(std::min(item.size() + 1, rest.size()));
      if (!base::trimmed(item).empty()) found.push_back(base::trimmed(item));
    }
  }
  return found;
}

std::optional<ContentRange> ContentRange::parse(std::string_view text) {
  constexpr std::string_view unit = "bytes ";
  const auto slash = text.find('/');
  if (!base::normalised(text).starts_with(unit) || slash == std::string_view::npos) return {};
  const std::string_view span = text.substr(unit.size(), slash - unit.size());
  const auto total = whole_number(text.substr(slash + 1));
  if (span == "*") return total ? std::optional(ContentRange{.total = total}) : std::nullopt;

  const auto dash = span.find('-');
  if (dash == std::string_view::npos || (!total && text.substr(slash + 1) != "*")) return {};
  const auto first = whole_number(span.substr(0, dash));
  const auto last = whole_number(span.substr(dash + 1));
  if (!first || !last || *last < *first || (total && *last >= *total)) return {};
  return ContentRange{*first, *last + 1, total};
}

std::optional<std::uint64_t> whole_number(std::string_view text) {
  std::uint64_t value = 0;
  const auto [reached, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || reached != text.end() || value > base::max_file_size) return {};
  return value;
}

bool is_header_name(std::string_view name) {
  return !name.empty() && encoded(name, "!#$%&'*+^`|") == name;
}

bool is_header_value(std::string_view value) {
  return std::none_of(value.begin(), value.end(),
                      [](char c) { return is_control(c) && c != '\t'; });
}

std::string printable(std::string_view text) {
  constexpr std::size_t longest = 300;
  std::string result(text.substr(0, std::min(longest, text.find('\n'))));
  std::replace_if(
      result.begin(), result.end(),
      [](char c) { return is_control(c) || static_cast<unsigned char>(c) > '~'; }, '?');
  return result;
}

}  // namespace headrace::storage::remote
