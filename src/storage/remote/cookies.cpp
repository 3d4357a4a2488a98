#include "storage/remote/cookies.hpp"

#include <algorithm>
#include <atomic>
#include <ctime>
#include <map>

#include "base/fork.hpp"
#include "base/text.hpp"
#include "storage/remote/curl.hpp"

namespace headrace::storage::remote {
namespace {

// What RFC 6265 asks a client to be able to hold.
constexpr std::size_t most_cookies = 50;
constexpr std::size_t longest_cookie = 4096;
constexpr std::uint64_t longest_max_age = 400UL * 24 * 3600;

/// A forked child starts with none, and signs on again.
struct Jars {
  std::mutex mutex;
  std::map<std::weak_ptr<const void>, std::shared_ptr<CookieJar>, std::owner_less<>> all;
  std::size_t tidy_at = 0;
  std::atomic<bool> used = false;
};
constinit base::PerProcess<Jars> jars;

/// Takes "name=value;" from the front of `text`.
std::pair<std::string_view, std::string_view> next_pair(std::string_view& text) {
  const std::string_view pair = text.substr(0, text.find(';'));
  text.remove_prefix(std::min(text.size(), pair.size() + 1));
  const std::string_view name = pair.substr(0, pair.find('='));
  return {base::trimmed(name), base::trimmed(pair.substr(std::min(pair.size(), name.size() + 1)))};
}

/// The authority that a `Domain` stands for, or nothing if that host may not name it.
std::optional<std::string> authority_of_domain(const std::string& authority, std::string domain) {
  if (domain.starts_with('.')) domain.erase(0, 1);
  const std::string host = authority.substr(0, authority.find(':'));
  if (host == domain) return authority;
  const bool is_address = host.find_first_not_of("0123456789.") == std::string::npos;
  if (is_address || domain.find('.') == std::string::npos || !host.ends_with("." + domain))
    return {};
  return domain + authority.substr(host.size());
}

}  // namespace

std::shared_ptr<CookieJar> CookieJar::of(const std::shared_ptr<const void>& owner, bool create) {
  Jars& known = *jars;
  if (!create && !known.used) return nullptr;
  const std::lock_guard lock(known.mutex);
  if (const auto found = known.all.find(owner); found != known.all.end()) return found->second;
  if (!create) return nullptr;
  known.used = true;
  if (known.all.size() >= known.tidy_at) {
    std::erase_if(known.all, [](const auto& entry) { return entry.first.expired(); });
    known.tidy_at = 2 * known.all.size();
  }
  return known.all[owner] = std::make_shared<CookieJar>();
}

std::optional<CookieJar::Cookie> CookieJar::parse(const Url& from, std::string_view header) {
  if (header.size() > longest_cookie || !is_header_value(header)) return {};
  if (header.find('=') >= header.find(';')) return {};
  const auto [name, value] = next_pair(header);
  if (name.empty()) return {};
  Cookie cookie = {std::string(name), std::string(value), from.scheme, from.authority};
  cookie.path = from.path.substr(0, std::max<std::size_t>(from.path.rfind('/'), 1));
  std::optional<std::int64_t> by_age;
  while (!header.empty()) {
    const auto [word, setting] = next_pair(header);
    const std::string attribute = base::normalised(word);
    if (attribute == "secure" && from.scheme != "https") return {};
    if (attribute == "path" && setting.starts_with('/')) {
      cookie.path = setting;
    } else if (attribute == "domain" && !setting.empty()) {
      const auto authority = authority_of_domain(from.authority, base::normalised(setting));
      if (!authority) return {};
      cookie.authority = *authority;
      cookie.with_subdomains = true;
    } else if (attribute == "max-age") {
      const std::uint64_t age = std::min(whole_number(setting).value_or(0), longest_max_age);
      by_age = std::time(nullptr) + static_cast<std::int64_t>(age);
    } else if (attribute == "expires") {
      const time_t date = curl().getdate(std::string(setting).c_str(), nullptr);
      if (date >= 0) cookie.expiry = date;
    }
  }
  if (by_age) cookie.expiry = by_age;
  return cookie;
}

bool CookieJar::Cookie::goes_to(const Url& url) const {
  const bool host =
      url.authority == authority || (with_subdomains && url.authority.ends_with("." + authority));
  const bool under =
      url.path == path || url.path.starts_with(path.ends_with('/') ? path : path + '/');
  return url.scheme == scheme && host && under && (!expiry || *expiry > std::time(nullptr));
}

void CookieJar::take(const Url& from, std::string_view header) {
  auto cookie = parse(from, header);
  if (!cookie) return;
  const std::lock_guard lock(mutex_);
  std::erase_if(cookies_, [&](const Cookie& old) {
    return old.name == cookie->name && old.scheme == cookie->scheme &&
           old.authority == cookie->authority && old.path == cookie->path;
  });
  if (cookies_.size() == most_cookies) cookies_.erase(cookies_.begin());
  cookies_.push_back(std::move(*cookie));
}

void CookieJar::add_to(Message& message) const {
  std::string text;
  std::vector<std::string> names;
  const auto append = [&](std::string_view name, std::string_view value) {
    text += base::format("{}{}={}", text.empty() ? "" : "; ", name, value);
  };
  {
    const std::lock_guard lock(mutex_);
    for (const Cookie& cookie : cookies_) {
      if (!cookie.goes_to(message.url)) continue;
      append(cookie.name, cookie.value);
      names.push_back(cookie.name);
    }
  }
  if (text.empty()) return;
  // A request may have only one such header.
  std::erase_if(message.headers, [&](const auto& header) {
    if (base::normalised(header.first) != "cookie") return false;
    for (std::string_view given = header.second; !given.empty();) {
      const auto [name, value] = next_pair(given);
      if (!name.empty() && std::count(names.begin(), names.end(), name) == 0) append(name, value);
    }
    return true;
  });
  message.headers.emplace_back("Cookie", std::move(text));
}

}  // namespace headrace::storage::remote
