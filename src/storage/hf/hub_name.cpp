#include "storage/hf/hub_name.hpp"

#include <algorithm>
#include <array>

#include "base/failure.hpp"
#include "storage/name.hpp"

namespace headrace::storage::hf {
namespace {

constexpr std::array<std::string_view, 4> kinds = {"models", "datasets", "spaces", "kernels"};
constexpr std::size_t commit_digits = 40;

/// Takes what comes before the first slash off `rest`, and that slash too.
std::string_view take_segment(std::string_view& rest) {
  const std::string_view segment = rest.substr(0, rest.find('/'));
  rest.remove_prefix(std::min(segment.size() + 1, rest.size()));
  return segment;
}

bool is_plain_path(std::string_view path) {
  const std::string framed = base::format("/{}/", path);
  return path.find('\0') == std::string_view::npos &&
         std::ranges::all_of(std::array{"//", "/./", "/../"}, [&](const char* odd) {
           return framed.find(odd) == std::string::npos;
         });
}

/// The cache joins these with "--", which must therefore be in neither.
bool is_hub_word(std::string_view word) {
  return is_plain_path(word) && remote::encoded(word) == word &&
         word.find("--") == std::string_view::npos;
}

}  // namespace

HubName::HubName(const std::string& url) {
  const auto refuse = [&](std::string_view cause) {
    base::fail("cannot open '{}': {}", remote::shown(url), cause);
  };
  std::string_view rest = std::string_view(url).substr(url.find("://") + 3);
  std::string_view owner = take_segment(rest);
  if (owner == "buckets") refuse("the Hub's buckets are not supported, only its repositories");
  if (std::ranges::count(kinds, owner) != 0) {
    kind = owner;
    owner = take_segment(rest);
  }
  const std::string_view segment = take_segment(rest);
  const std::string_view name = segment.substr(0, segment.find('@'));
  if (!is_hub_word(owner) || !is_hub_word(name)) {
    refuse("a name on the Hub is hf://[datasets/|spaces/]owner/repository[@revision][/path]");
  }
  repository = base::format("{}/{}", owner, name);

  if (name.size() < segment.size()) {
    revision = remote::decoded(segment.substr(name.size() + 1));
    // Only these two are written with their slashes. Any other revision has %2F for them.
    if (revision == "refs" && (rest.starts_with("pr/") || rest.starts_with("convert/"))) {
      revision.append("/").append(take_segment(rest));
      revision.append("/").append(take_segment(rest));
    }
    if (!is_plain_path(revision)) refuse("the revision after the '@' is empty, or is not valid");
  }
  ends_with_slash = url.ends_with('/');
  if (rest.empty()) return;
  path = rest.substr(0, rest.size() - (ends_with_slash ? 1 : 0));
  if (!is_plain_path(path)) refuse("a path in a repository has no '//', '.' or '..'");
}

std::string HubName::text() const {
  // An owner may be called like a kind.
  const bool looks_like_kind =
      std::ranges::count(kinds, repository.substr(0, repository.find('/'))) != 0;
  return base::format("hf://{}@{}{}{}{}", looks_like_kind ? kind + "/" + repository : place(),
                      remote::encoded(revision), path.empty() ? "" : "/", path,
                      ends_with_slash ? "/" : "");
}

bool is_commit(std::string_view revision) {
  return revision.size() == commit_digits &&
         revision.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace headrace::storage::hf
