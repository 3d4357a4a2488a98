#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/location.hpp"

namespace headrace::cli {

/// How to read a URL, as the arguments say.
struct Access {
  std::vector<std::string> headers;  ///< Each "Name: value".
  bool anonymous = false;
  std::string user;
  bool verify = false;
};

/// Every path or URL that the command reads, lists or writes comes from here. Throws Failure for a
/// malformed header.
Location locate(const std::string& name, const Access& access, std::optional<Route> route = {});

}  // namespace headrace::cli
