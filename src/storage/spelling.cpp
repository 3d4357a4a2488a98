#include "storage/spelling.hpp"

#include <pwd.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <vector>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "base/text.hpp"
#include "storage/name.hpp"

namespace headrace::storage {
namespace {

/// No store serves these, but a folder of such a name is as little wanted.
constexpr auto other_schemes = std::to_array<std::string_view>({"file", "hdfs"});

/// That of this process's user if `user` is empty.
std::optional<std::string> home_of(const std::string& user) {
  if (const char* home = std::getenv("HOME"); user.empty() && home != nullptr && *home != '\0') {
    return home;
  }
  std::vector<char> texts(64 * KiB);
  passwd entry = {};
  passwd* found = nullptr;
  if (user.empty()) {
    getpwuid_r(getuid(), &entry, texts.data(), texts.size(), &found);
  } else {
    getpwnam_r(user.c_str(), &entry, texts.data(), texts.size(), &found);
  }
  return found != nullptr ? std::optional<std::string>(found->pw_dir) : std::nullopt;
}

// As in a shell, a tilde before anything but a user's name is part of a file's name.
std::string with_home(const std::string& path) {
  const std::size_t end = std::min(path.find('/'), path.size());
  const std::string user = path.substr(1, end - 1);
  if (user.find('\0') != std::string::npos) return path;
  std::optional<std::string> home = home_of(user);
  if (!home && user.empty()) base::fail("cannot find '{}': HOME is not set", path);
  if (!home) return path;
  if (home->ends_with('/') && end < path.size()) home->pop_back();
  return literal_path(*home + path.substr(end));
}

// Both file:///path and file:/path, which is also what a path class makes of the first.
std::string path_of_file_url(const std::string& url) {
  std::string_view rest = std::string_view(url).substr(url.find(':') + 1);
  if (rest.starts_with("//")) {
    const std::string_view host = rest.substr(2, rest.find('/', 2) - 2);
    if (!host.empty() && base::normalised(host) != "localhost") {
      base::fail(
          "cannot use '{}': it names a file on another host; a local one is file:///absolute/path",
          remote::shown(url));
    }
    rest.remove_prefix(2 + host.size());
  }
  if (rest.empty()) base::fail("cannot use '{}': it names no path", url);
  return remote::decoded(rest);
}

/// The start and the colon of the next folder that is named like a scheme. Path classes drop a
/// folder ".", so whatever follows one was written that way.
std::optional<std::pair<std::size_t, std::size_t>> scheme_in(std::string_view path,
                                                             std::size_t from = 0) {
  const std::size_t end = path.starts_with("./") ? 0 : path.find("/./");
  for (auto colon = path.find(':', from); colon < end; colon = path.find(':', colon + 1)) {
    if (colon + 1 < path.size() && path[colon + 1] != '/') continue;
    const std::size_t start = path.rfind('/', colon) + 1;
    const std::string scheme = base::normalised(path.substr(start, colon - start));
    if (find_scheme(scheme) != nullptr || std::ranges::count(other_schemes, scheme) != 0) {
      return std::pair(start, colon);
    }
  }
  return {};
}

// Path classes turn "s3://bucket" into "s3:/bucket", and may then put the working directory before
// it. Further down a path, a folder that does have such a name is taken to be meant.
void refuse_url_as_path(const std::string& path) {
  for (auto found = scheme_in(path); found; found = scheme_in(path, found->second + 1)) {
    const auto [start, colon] = *found;
    const std::string scheme = base::normalised(path.substr(start, colon - start));
    struct stat status = {};
    if (start > 0 && lstat(path.substr(0, colon + 1).c_str(), &status) == 0) continue;
    const std::size_t rest = std::min(path.find_first_not_of('/', colon + 1), path.size());
    const std::string url =
        remote::shown(scheme + (scheme == "file" ? ":///" : "://") + path.substr(rest));
    base::fail(
        "cannot use a path with the folder '{}:' in it, which is what a Path makes of a URL: pass "
        "'{}' as a string, or begin with './' for a local folder of that name",
        scheme, url);
  }
}

}  // namespace

std::string respelled(std::string location) {
  if (location.starts_with('~')) location = with_home(location);
  const std::size_t colon = location.find(':');
  if (colon == std::string::npos) return location;
  const std::string scheme = base::normalised(location.substr(0, colon));
  if (scheme == "file" && location.compare(colon, 2, ":/") == 0)
    location = path_of_file_url(location);
  if (!remote::is_url(location)) {
    refuse_url_as_path(location);
  } else if (const Scheme* known = find_scheme(scheme);
             known != nullptr && known->syntax != Syntax::web) {
    location.replace(0, colon, known->same_as.empty() ? known->name : known->same_as);
  }
  return location;
}

std::string literal_path(std::string_view path) {
  const std::string_view first = path.substr(0, path.find('/'));
  if (!first.starts_with('~') && !first.ends_with(':') && !scheme_in(path))
    return std::string(path);
  return (first.empty() ? "/." : "./") + std::string(path);
}

}  // namespace headrace::storage
