#pragma once

#include <string>
#include <string_view>

#include "storage/store.hpp"

namespace headrace::storage::remote {

/// A URL as its user wrote it, cut into its parts. Nothing is checked or decoded.
struct Name {
  std::string scheme;  ///< In lower case.
  Syntax syntax = Syntax::web;
  std::string_view vendor;
  std::string_view user_info;
  std::string_view authority;
  std::string_view path;  ///< Empty, or from its slash on.
  std::string_view query;

  /// The views point into `url`.
  explicit Name(std::string_view url);

  /// Whether the path is plain text, in which "%", "?" and "#" stand for themselves.
  bool is_literal() const { return syntax != Syntax::web; }
  bool has_secret() const { return !user_info.empty() || !query.empty(); }
};

/// Whether it begins with a scheme and "://".
bool is_url(std::string_view location);

/// A location for messages: a URL loses its user, password and query.
std::string shown(const std::string& location);

/// `relative`, which is plain text, inside the folder that a URL names, or `beside` its file.
std::string joined(std::string_view url, std::string_view relative, bool beside);

/// Percent-encodes all but letters, digits, "-._~" and what is `kept`.
std::string encoded(std::string_view text, std::string_view kept = {});
/// Leaves a "%" that begins no escape as it is.
std::string decoded(std::string_view text);

}  // namespace headrace::storage::remote
