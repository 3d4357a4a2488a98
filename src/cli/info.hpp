#pragma once

#include <string>

#include "access.hpp"
#include "failure.hpp"
#include "headers.hpp"

namespace headrace::cli {

struct InfoOptions {
  std::string location;
  std::string variant;
  Access access;
  bool json = false;
};

struct InfoFindings {
  std::string location;  ///< Without the secrets of a URL.
  std::string format;
  Headers headers;
};

ExitCode run(const InfoOptions& options);

}  // namespace headrace::cli
