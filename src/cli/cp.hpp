#pragma once

#include <string>
#include <vector>

#include "access.hpp"
#include "failure.hpp"

namespace headrace::cli {

struct CpOptions {
  std::vector<std::string> sources;
  std::string destination;
  /// For the sources only, so that their secrets cannot reach the destination's server.
  Access access;
  bool recursive = false;
  bool no_clobber = false;
};

ExitCode run(const CpOptions& options);

}  // namespace headrace::cli
