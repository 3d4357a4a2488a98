#include "secrets.hpp"

#include <algorithm>
#include <string_view>

namespace headrace::cli {
namespace {

constexpr std::string_view kLettersOfNames = "abcdefghijklmnopqrstuvwxyz-_";
constexpr std::size_t kLongestName = 16;

void replace_all(std::string& text, std::string_view secret, std::string_view stand_in) {
  for (auto at = text.find(secret); at != std::string::npos;
       at = text.find(secret, at + stand_in.size())) {
    text.replace(at, secret.size(), stand_in);
  }
}

}  // namespace

std::string describe_surplus(const std::vector<std::string>& surplus, bool in_place_of_subcommand) {
  for (const std::string& argument : surplus) {
    if (!argument.starts_with('-') || argument == "-" || argument == "--") continue;
    // A short option's value may follow it at once.
    const std::size_t end = argument[1] == '-' ? argument.find_first_not_of(kLettersOfNames) : 2;
    return "there is no option " + argument.substr(0, std::min(end, kLongestName));
  }
  if (!in_place_of_subcommand || surplus.empty()) {
    return "there are too many arguments: a value with spaces needs quotes";
  }
  const std::string& first = surplus.front();
  const bool is_word =
      first.size() <= kLongestName && first.find_first_not_of(kLettersOfNames) == std::string::npos;
  return is_word ? "there is no subcommand " + first : "a subcommand is required";
}

std::string without_secrets(std::string message, std::span<const char* const> arguments) {
  for (const std::string_view argument : arguments) {
    // A list is cut at its commas, and a message may quote the first of its values alone.
    for (const std::string_view text : {argument, argument.substr(0, argument.find(','))}) {
      const std::string_view query = text.substr(std::min(text.find('?'), text.size()));
      if (query.find('=') != std::string_view::npos) replace_all(message, query, "?...");
      const std::size_t scheme = text.find("://");
      const std::size_t at = text.find('@', scheme);
      const std::size_t colon = text.find(':', scheme + 1);
      // A user alone is no secret, and names a container on Azure. A port is none either.
      if (at != std::string_view::npos && colon < at &&
          text[text.find_first_not_of("0123456789", colon + 1)] != '/') {
        replace_all(message, text.substr(scheme, at + 1 - scheme), "://...@");
      }
    }
  }
  return message;
}

}  // namespace headrace::cli
