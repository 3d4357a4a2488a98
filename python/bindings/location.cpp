#include "location.hpp"

#include <algorithm>
#include <array>
#include <limits>

#include "headrace/error.hpp"
#include "headrace/remote.hpp"

namespace headrace::python {
namespace {

/// In the order of Addressing.
constexpr std::array<std::string_view, 3> kAddressings = {"auto", "path", "virtual_host"};

// No message here shows a value, which may be a secret.
std::string to_string_only(nb::handle value, const std::string& name) {
  if (!nb::isinstance<nb::str>(value)) wrong_type(name + " must be a str", value);
  return to_text(value);
}

/// The library refuses what is out of its range, so saturating loses nothing.
int to_small_count(nb::handle value, std::string_view name) {
  return static_cast<int>(
      std::min<std::uint64_t>(to_count(value, name), std::numeric_limits<int>::max()));
}

RemoteOptions::Seconds to_seconds(nb::handle value, const std::string& name) {
  double seconds = 0;
  if (!nb::try_cast(value, seconds)) wrong_type(name + " must be a number of seconds", value);
  return RemoteOptions::Seconds(seconds);
}

std::vector<std::pair<std::string, std::string>> to_headers(nb::handle value) {
  const nb::object items = find_attribute(value, "items");
  if (!items.is_valid()) wrong_type("headers must be a mapping", value);
  std::vector<std::pair<std::string, std::string>> headers;
  for (const nb::handle item : items()) {
    std::string name = to_string_only(item[0], "a header's name");
    headers.emplace_back(std::move(name), to_string_only(item[1], "a header's value"));
  }
  return headers;
}

std::vector<int> to_statuses(nb::handle value) {
  if (!nb::isinstance<nb::iterable>(value)) wrong_type("retry_statuses must be iterable", value);
  std::vector<int> statuses;
  for (const nb::handle status : value) {
    statuses.push_back(to_small_count(status, "each of retry_statuses"));
  }
  return statuses;
}

Addressing to_addressing(nb::handle value) {
  const std::string word = to_string_only(value, "addressing");
  const auto* const found = std::ranges::find(kAddressings, word);
  if (found == kAddressings.end()) {
    throw InvalidArgument("addressing is 'auto', 'path' or 'virtual_host', not '" + word + "'");
  }
  return static_cast<Addressing>(found - kAddressings.begin());
}

bool to_flag(nb::handle value, const std::string& name) {
  if (!nb::isinstance<nb::bool_>(value)) wrong_type(name + " must be a bool", value);
  return value.is(Py_True);
}

nb::object account_function(const char* name) {
  return nb::module_::import_("headrace._accounts").attr(name);
}

struct Choices {
  Location::Named named;
  std::string profile = {};
};

/// None leaves an option as it is.
void apply(Choices& choices, const std::string& name, nb::handle value) {
  RemoteOptions& remote = choices.named.remote;
  const auto set = [&](std::string_view keyword, auto& option, const auto& convert) {
    if (name == keyword && !value.is_none()) option = convert();
    return name == keyword;
  };
  const auto text = [&] { return to_string_only(value, name); };
  const auto seconds = [&] { return to_seconds(value, name); };
  const auto attempts = [&] { return static_cast<unsigned>(to_small_count(value, name)); };
  const auto source = [&] {
    return nb::cast<CredentialSource>(account_function("to_source")(value));
  };
  const auto token = [&] {
    return nb::cast<CredentialSource>(account_function("token_source")(value));
  };
  const auto flag = [&] { return to_flag(value, name); };
  const bool known =
      set("route", choices.named.route, [&] { return to_route(value); }) ||
      set("size", remote.size, [&] { return to_count(value, name); }) ||
      set("headers", remote.headers, [&] { return to_headers(value); }) ||
      set("attempts", remote.attempts, attempts) ||
      set("retry_statuses", remote.retry_statuses, [&] { return to_statuses(value); }) ||
      set("connect_timeout", remote.connect_timeout, seconds) ||
      set("stall_timeout", remote.stall_timeout, seconds) ||
      set("ca_bundle", remote.ca_bundle, [&] { return to_path(value); }) ||
      set("cache_dir", remote.cache_dir, [&] { return to_path(value); }) ||
      set("endpoint", remote.endpoint, text) || set("region", remote.region, text) ||
      set("addressing", remote.addressing, [&] { return to_addressing(value); }) ||
      set("anonymous", remote.anonymous, flag) || set("token", remote.credentials, token) ||
      set("version_id", remote.version_id, text) || set("verify", remote.verify, flag) ||
      set("decode", remote.decode, flag) || set("ignore_etag", remote.ignore_etag, flag) ||
      set("forbidden_is_missing", remote.forbidden_is_missing, flag) ||
      set("fips", remote.fips, flag) || set("dual_stack", remote.dual_stack, flag) ||
      set("credentials", remote.credentials, source) || set("profile", choices.profile, text) ||
      set("user", remote.user, text) || set("delegation_token", remote.delegation_token, text);
  if (!known) throw nb::type_error(("unexpected keyword '" + name + "'").c_str());
}

/// Takes from the vendor's library what neither the caller nor the variables gave.
void complete_from_account(Choices& choices, const Location& plain, const nb::dict& given) {
  const std::string_view vendor = remote::abilities(plain).vendor;
  if (vendor.empty()) return;
  const auto found = nb::cast<nb::dict>(
      account_function("look_up")(to_str(vendor), to_file_name(plain.name()), given));
  for (const auto [keyword, value] : found) apply(choices, to_text(keyword), value);
}

void check_nothing_changes(const File& file, const nb::dict& keywords) {
  for (const auto [keyword, value] : keywords) {
    const std::string name = to_text(keyword);
    Choices choices;
    apply(choices, name, value);
    if (value.is_none() || choices.named.route == file.route()) continue;
    throw InvalidArgument(
        file.location() + ": the file is open" +
        (name == "route" ? " with the route '" + std::string(to_string(file.route())) + "', which"
                         : ", so '" + name + "'") +
        " cannot be changed");
  }
}

}  // namespace

Location to_location(nb::handle location, const nb::dict& keywords) {
  if (nb::isinstance<File>(location)) {
    const File& file = nb::cast<const File&>(location);
    check_nothing_changes(file, keywords);
    return file;
  }
  const bool resolved = nb::isinstance<Location>(location);
  Choices choices;
  if (resolved) {
    const auto& given = nb::cast<const Location&>(location);
    if (keywords.size() == 0) return given;
    if (given.file() != nullptr) return to_location(nb::cast(*given.file()), keywords);
    choices.named = *given.named();
  } else {
    choices.named.name = to_path(location);
  }
  for (const auto [keyword, value] : keywords) apply(choices, to_text(keyword), value);

  auto& [name, route, remote] = choices.named;
  Location plain(name, route, remote);
  if (resolved || plain.is_local()) return plain;
  complete_from_account(choices, plain, keywords);
  return {std::move(name), route, std::move(remote)};
}

nb::dict public_keywords(const Location& location) {
  const auto [name, route, remote] = location.without_secrets();
  const RemoteOptions usual;
  const nb::dict keywords;
  if (route) keywords["route"] = to_str(to_string(*route));
  if (remote.size) keywords["size"] = *remote.size;
  if (remote.attempts) keywords["attempts"] = *remote.attempts;
  if (remote.retry_statuses) {
    nb::list statuses;
    for (const int status : *remote.retry_statuses) statuses.append(status);
    keywords["retry_statuses"] = statuses;
  }
  if (remote.connect_timeout != usual.connect_timeout) {
    keywords["connect_timeout"] = remote.connect_timeout.count();
  }
  if (remote.stall_timeout != usual.stall_timeout) {
    keywords["stall_timeout"] = remote.stall_timeout.count();
  }
  if (!remote.ca_bundle.empty()) keywords["ca_bundle"] = to_file_name(remote.ca_bundle);
  if (!remote.cache_dir.empty()) keywords["cache_dir"] = to_file_name(remote.cache_dir);
  if (!remote.endpoint.empty()) keywords["endpoint"] = to_str(remote.endpoint);
  if (!remote.region.empty()) keywords["region"] = to_str(remote.region);
  if (remote.addressing != usual.addressing) {
    keywords["addressing"] = to_str(kAddressings.at(static_cast<std::size_t>(remote.addressing)));
  }
  if (!remote.version_id.empty()) keywords["version_id"] = to_str(remote.version_id);
  if (remote.verify) keywords["verify"] = true;
  if (!remote.decode) keywords["decode"] = false;
  if (remote.forbidden_is_missing) keywords["forbidden_is_missing"] = true;
  if (remote.ignore_etag) keywords["ignore_etag"] = true;
  if (remote.fips) keywords["fips"] = *remote.fips;
  if (remote.dual_stack) keywords["dual_stack"] = *remote.dual_stack;
  if (remote.anonymous) keywords["anonymous"] = true;
  if (!remote.user.empty()) keywords["user"] = to_str(remote.user);
  return keywords;
}

}  // namespace headrace::python
