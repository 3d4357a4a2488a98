#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

namespace headrace::base {

std::string format_erased(fmt::string_view pattern, fmt::format_args arguments);

/// `fmt::format`, with fmt's heavy templates compiled in one file only.
template <class... Args>
std::string format(fmt::format_string<const Args&...> pattern, const Args&... arguments) {
  return format_erased(pattern, fmt::make_format_args(arguments...));
}

/// Without any of `marks` at either end.
std::string_view trimmed(std::string_view text, std::string_view marks = " \t\r\n");

/// In lower case and without white space around it, for reading what people type.
std::string normalised(std::string_view text);

/// The names separated by commas, for a message that lists the choices.
template <class Names>
std::string listed(const Names& names) {
  std::string text;
  for (const std::string_view name : names) text.append(text.empty() ? "" : ", ").append(name);
  return text;
}

}  // namespace headrace::base
