#include "storage/name.hpp"

#include <algorithm>
#include <charconv>

#include "base/text.hpp"

namespace headrace::storage::remote {
namespace {

constexpr auto none = std::string_view::npos;
constexpr std::string_view separator = "://";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_digit(char c) { return c >= '0' && c <= '9'; }

/// The "@" that ends the user and password, if any.
std::size_t end_of_user_info(std::string_view rest) {
  const std::string_view authority = rest.substr(0, rest.find_first_of("/?#"));
  if (const auto at = authority.rfind('@'); at != none) return at;
  // What cannot be a port is a password with a slash or the like in it, and is still a secret.
  const auto colon = authority.find(':');
  const bool has_port = colon == none || authority.starts_with('[') ||
                        std::all_of(authority.begin() + colon + 1, authority.end(), is_digit);
  return has_port ? none : rest.find('@');
}

/// A name in HDFS may hold a question mark, so only WebHDFS's own parameters make a query.
std::size_t start_of_webhdfs_query(std::string_view rest) {
  std::size_t start = none;
  for (const std::string name : {"user.name=", "delegation=", "doas="}) {
    for (const auto at : {rest.find('?' + name), rest.find('&' + name)}) {
      if (at != none) start = std::min(start, rest.rfind('?', at));
    }
  }
  return start;
}

}  // namespace

Name::Name(std::string_view url) : scheme(base::normalised(url.substr(0, url.find(separator)))) {
  std::string_view rest = url.substr(url.find(separator) + separator.size());
  if (const Scheme* known = find_scheme(scheme)) {
    syntax = known->syntax;
    vendor = known->vendor;
  }
  if (const auto at = syntax == Syntax::name ? none : end_of_user_info(rest); at != none) {
    user_info = rest.substr(0, at);
    rest.remove_prefix(at + 1);
  }
  std::size_t mark = syntax == Syntax::hdfs ? start_of_webhdfs_query(rest) : none;
  if (!is_literal()) {
    rest = rest.substr(0, rest.find('#'));
    mark = rest.find('?');
  }
  if (mark != none) query = rest.substr(mark + 1);
  rest = rest.substr(0, mark);
  authority = rest.substr(0, rest.find('/'));
  path = rest.substr(authority.size());
}

bool is_url(std::string_view location) {
  const auto* end = std::find_if_not(location.begin(), location.end(), [](char c) {
    return is_letter(c) || is_digit(c) || c == '+' || c == '-' || c == '.';
  });
  return end != location.begin() && is_letter(location.front()) &&
         std::string_view(end, location.end()).starts_with(separator);
}

std::string shown(const std::string& location) {
  if (!is_url(location)) return location;
  const Name name(location);
  return base::format("{}://{}{}", name.scheme, name.authority, name.path);
}

std::string joined(std::string_view url, std::string_view relative, bool beside) {
  const Name name(url);
  std::string_view folder = name.path;
  if (!folder.empty() && (beside || folder.ends_with('/'))) {
    folder = folder.substr(0, folder.rfind('/'));
  }
  return base::format("{}://{}{}{}{}/{}{}{}", name.scheme, name.user_info,
                      name.user_info.empty() ? "" : "@", name.authority, folder,
                      name.is_literal() ? std::string(relative) : encoded(relative, "/"),
                      name.query.empty() ? "" : "?", name.query);
}

std::string encoded(std::string_view text, std::string_view kept) {
  std::string result;
  for (const char c : text) {
    if (is_letter(c) || is_digit(c) || std::string_view("-._~").find(c) != none ||
        kept.find(c) != none) {
      result += c;
    } else {
      result += base::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return result;
}

std::string decoded(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    unsigned char value = 0;
    const char* digits = text.data() + i + 1;
    if (text[i] == '%' && i + 2 < text.size() &&
        std::from_chars(digits, digits + 2, value, 16).ptr == digits + 2) {
      result += static_cast<char>(value);
      i += 2;
    } else {
      result += text[i];
    }
  }
  return result;
}

}  // namespace headrace::storage::remote
