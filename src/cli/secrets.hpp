#pragma once

#include <span>
#include <string>
#include <vector>

/// A misplaced argument may be a token or a signed link, and the command's errors end up in logs.
namespace headrace::cli {

/// Says what is wrong with arguments that nothing takes, and quotes at most the name of an option
/// or, if that is where they stand, of a subcommand.
std::string describe_surplus(const std::vector<std::string>& surplus, bool in_place_of_subcommand);

/// Without the query, user and password of any argument that looks like a URL.
std::string without_secrets(std::string message, std::span<const char* const> arguments);

}  // namespace headrace::cli
