#include "storage/hf/hub_api.hpp"

#include <nlohmann/json.hpp>
#include <set>

#include "storage/hf/memo.hpp"
#include "storage/name.hpp"
#include "storage/remote/exchange.hpp"

namespace headrace::storage::hf {
namespace {

using Commits = Memo<std::string>;

// A program that opens file after file then stays far below the Hub's limit on such questions.
constexpr std::chrono::seconds commit_life(10);

/// Empty unless `object` has such a member, which is a string.
std::string text_in(const nlohmann::json& object, const char* member) {
  const auto found = object.find(member);
  return found != object.end() && found->is_string() ? found->get<std::string>() : std::string();
}

nlohmann::json json_of(const remote::Response& response) {
  return nlohmann::json::parse(response.body, nullptr, /*allow_exceptions=*/false);
}

void fetch_commit(const std::shared_ptr<HubSite>& site, const Stop& stop,
                  const Commits::Reply& reply) {
  const auto commit = std::make_shared<std::string>();
  const auto compose = [site] {
    return remote::Message{.url = site->api_url("revision").with("expand", "sha")};
  };
  const auto conclude = [commit](const remote::Response& response) {
    *commit = text_in(json_of(response), "sha");
    if (!is_commit(*commit))
      throw remote::Fault(EIO, "the answer names no commit, as a Hub's would");
  };
  remote::ask(site, {"open", compose, conclude}, stop, std::bind_front(reply, commit));
}

constinit Commits known_commits(fetch_commit, commit_life);

/// The query of the next page, from `Link: <url>; rel="next"`. The rest of that URL is left alone,
/// as a mirror's may name the Hub itself.
std::optional<std::string> next_query(const remote::Url& asked, std::string_view header) {
  const auto relation = std::min(header.find("rel=\"next\""), header.find("rel=next"));
  if (relation == std::string_view::npos) return {};
  const auto start = header.rfind('<', relation);
  const auto end = header.find('>', start);
  const auto url =
      end < relation ? asked.resolve(header.substr(start + 1, end - start - 1)) : std::nullopt;
  if (!url) throw remote::Fault(EIO, "the listing's link to its next page is not valid");
  return url->query;
}

struct Page {
  std::vector<std::pair<std::string, std::uint64_t>> entries;  ///< As a Lister takes them.
  std::optional<std::string> next;
};

std::optional<std::string> next_query(const remote::Url& asked, const remote::Response& response) {
  // Line by line, as a link may hold commas.
  for (const auto& [name, value] : response.headers) {
    if (auto query = name == "link" ? next_query(asked, value) : std::nullopt) return query;
  }
  return {};
}

Page parse_page(const remote::Response& response, const remote::Url& asked,
                const std::string& prefix) {
  constexpr const char* malformed = "the answer is not a listing of that folder";
  const nlohmann::json entries = json_of(response);
  if (!entries.is_array()) throw remote::Fault(EIO, malformed);
  Page page = {{}, next_query(asked, response)};
  for (const nlohmann::json& entry : entries) {
    const std::string path = text_in(entry, "path");
    const auto size = entry.find("size");
    if (!path.starts_with(prefix) || path == prefix) throw remote::Fault(EIO, malformed);
    if (text_in(entry, "type") == "directory") {
      page.entries.emplace_back(path.substr(prefix.size()) + '/', 0);
    } else if (size != entry.end() && size->is_number_unsigned()) {
      page.entries.emplace_back(path.substr(prefix.size()), size->get<std::uint64_t>());
    } else {
      throw remote::Fault(EIO, malformed);
    }
  }
  return page;
}

}  // namespace

std::string ask_for_commit(const std::shared_ptr<HubSite>& site) {
  const auto commit = std::make_shared<Commits::Answer>();
  await([&](Stop stop, const Done& done) {
    known_commits.get(site->api_url("revision").text(), site, nullptr, std::move(stop),
                      [commit, done](Commits::Answer answer, const std::exception_ptr& failure) {
                        *commit = std::move(answer);
                        done(failure);
                      });
  });
  return **commit;
}

void list_on_hub(const std::shared_ptr<HubSite>& site, bool recursive, const Lister& lister) {
  const std::string& folder = site->name.path;
  const std::string prefix = folder.empty() ? "" : folder + '/';
  remote::Url url = site->api_url("tree");
  if (!folder.empty()) url.path += '/' + remote::encoded(folder);
  url.with("recursive", recursive ? "true" : "false");
  for (std::set<std::string> asked; asked.insert(url.query).second;) {
    const auto page = std::make_shared<Page>();
    const auto conclude = [site, page, url, prefix](const remote::Response& response) {
      if (response.succeeded()) {
        *page = parse_page(response, url, prefix);
      } else if (response.header("x-error-code") != "EntryNotFound") {
        throw site->explain(response);
      }
    };
    const remote::Question question = {.action = "list",
                                       .compose = [url] { return remote::Message{.url = url}; },
                                       .conclude = conclude,
                                       .expected = 404};
    await(std::bind_front(remote::ask, site, question));
    for (auto& [name, size] : page->entries) {
      if (recursive && name.ends_with('/')) continue;
      if (!lister(std::move(name), size)) return;
    }
    const std::optional<std::string>& next = page->next;
    if (!next) return;
    url.query = *next;
  }
  base::fail_io(EIO, "list", site->location, "the pages of the listing lead in a circle");
}

}  // namespace headrace::storage::hf
