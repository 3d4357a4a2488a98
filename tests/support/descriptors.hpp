#pragma once

#include <filesystem>

#include "base/fork.hpp"
#include "support/folder.hpp"

namespace headrace::test {

/// How many descriptors the process has for files in the folder.
inline std::size_t open_descriptors(const Folder& folder) {
  const base::ForkGuard guard;  // Warming opens and closes a file under it.
  std::size_t count = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    std::error_code closed_meanwhile;
    const std::string path = std::filesystem::read_symlink(entry, closed_meanwhile);
    if (path.starts_with(folder.path())) ++count;
  }
  return count;
}

}  // namespace headrace::test
