#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/failure.hpp"
#include "headrace/buffer.hpp"

// The words of errors.
namespace headrace::formats {

/// As Python prints it: "(2, 3)", "(4,)".
std::string describe(const Shape& shape);

/// Fit for a message, however long or strange it is.
std::string printable(std::string_view text);
/// The same in quotes.
std::string quote(std::string_view name);

/// The first few names, quoted, and how many more there are.
std::string some_of(const std::vector<std::string>& names);

/// Runs `call`, and puts `context()` and a colon before the message of its InvalidArgument.
template <class Context, class Call>
auto explaining(Context context, Call call) {
  try {
    return call();
  } catch (const InvalidArgument& error) {
    base::fail("{}: {}", context(), error.what());
  }
}

}  // namespace headrace::formats
