#pragma once

#include <string>
#include <vector>

#include "access.hpp"
#include "failure.hpp"
#include "headrace/remote.hpp"

namespace headrace::cli {

struct LsOptions {
  std::string location = ".";
  Access access;
  bool recursive = false;
  bool json = false;
};

struct LsFindings {
  std::string location;  ///< Without the secrets of a URL.
  std::vector<remote::Entry> entries;
};

ExitCode run(const LsOptions& options);

}  // namespace headrace::cli
