#include "access.hpp"

#include <algorithm>
#include <utility>

#include "accounts.hpp"
#include "failure.hpp"

namespace headrace::cli {

Location locate(const std::string& name, const Access& access, std::optional<Route> route) {
  RemoteOptions remote = {
      .verify = access.verify, .anonymous = access.anonymous, .user = access.user};
  for (const std::string& header : access.headers) {
    const std::size_t colon = header.find(':');
    // The text may be a secret, so the message leaves it out.
    if (colon == std::string::npos) throw Failure(ExitCode::usage, "--header needs 'NAME: VALUE'");
    const std::size_t value = std::min(header.find_first_not_of(' ', colon + 1), header.size());
    remote.headers.emplace_back(header.substr(0, colon), header.substr(value));
  }
  return with_account({name, route, std::move(remote)});
}

}  // namespace headrace::cli
