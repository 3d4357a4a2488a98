#include "ls.hpp"

#include <optional>

#include "json.hpp"
#include "text.hpp"

namespace headrace::cli {
namespace {

std::vector<remote::Entry> entries_of(const Location& location, bool recursive) {
  const std::string& name = location.name();
  // The listing comes first in a bucket, where the right to list need not be one to read.
  const bool lists_first =
      !location.is_local() && (remote::abilities(location).lists || name.ends_with('/'));
  if (lists_first) {
    std::vector<remote::Entry> entries = remote::list(location, recursive);
    if (!entries.empty()) return entries;
  }
  const std::optional<remote::Entry> found = remote::stat(location);
  if (!found) throw Failure(ExitCode::failure, formatted("there is no file or folder {}", name));
  if (!found->is_folder) return {{name.substr(name.rfind('/') + 1), found->size}};
  return lists_first ? std::vector<remote::Entry>() : remote::list(location, recursive);
}

}  // namespace

ExitCode run(const LsOptions& options) {
  const Location location = locate(options.location, options.access);
  const LsFindings findings = {location.name(), entries_of(location, options.recursive)};
  if (options.json) {
    print_json(findings);
    return ExitCode::success;
  }
  for (const remote::Entry& entry : findings.entries) {
    print_line(entry.is_folder ? formatted("{:>14}  {}/", "-", entry.name)
                               : formatted("{:>14}  {}", entry.size, entry.name));
  }
  return ExitCode::success;
}

}  // namespace headrace::cli
