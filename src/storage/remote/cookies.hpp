#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "storage/remote/message.hpp"

namespace headrace::storage::remote {

/// The cookies that redirects have set on the way to one object, as a sign-on does.
///
/// libcurl's own jar would give a cookie to every port and scheme of its host. Here it goes to the
/// origin that set it, or if it names a domain, to that domain's hosts at the same scheme and port.
class CookieJar {
 public:
  /// The jar that lasts as long as `owner`. Unless `create`, null if there is none yet.
  static std::shared_ptr<CookieJar> of(const std::shared_ptr<const void>& owner, bool create);

  /// Takes the value of a `Set-Cookie` header, or ignores it.
  void take(const Url& from, std::string_view header);
  /// Adds its cookies to the request's `Cookie` header, in place of any of the same name.
  void add_to(Message& message) const;

 private:
  struct Cookie {
    std::string name;
    std::string value;
    std::string scheme;
    std::string authority;
    bool with_subdomains = false;
    std::string path = {};
    std::optional<std::int64_t> expiry = {};  // In seconds since 1970.

    bool goes_to(const Url& url) const;
  };
  static std::optional<Cookie> parse(const Url& from, std::string_view header);

  mutable std::mutex mutex_;
  std::vector<Cookie> cookies_;
};

}  // namespace headrace::storage::remote
