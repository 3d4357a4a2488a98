#include "storage/s3/bucket.hpp"

#include <algorithm>

#include "base/failure.hpp"
#include "storage/name.hpp"
#include "storage/remote/exchange.hpp"
#include "storage/remote/xml.hpp"

namespace headrace::storage::remote {
namespace {

Element list_page(const std::shared_ptr<Site>& site, const std::function<Url()>& bucket,
                  const Headers& parameters) {
  const auto page = std::make_shared<Element>();
  const auto compose = [bucket, parameters] {
    Message message = {.url = bucket()};
    for (const auto& [name, value] : parameters) message.url.with(name, value);
    return message;
  };
  const auto conclude = [page](const Response& response) {
    *page = Element::parse(response.body);
    if (page->name != "ListBucketResult") throw Fault(EIO, "the answer is no list", true);
  };
  await(std::bind_front(ask, site, Question{"list", compose, conclude}));
  return std::move(*page);
}

}  // namespace

void list_bucket(const std::shared_ptr<Site>& site, const std::function<Url()>& bucket,
                 std::string folder, bool recursive, const Lister& lister) {
  std::string prefix = std::move(folder);
  if (!prefix.empty() && !prefix.ends_with('/')) prefix += '/';
  for (std::string token;;) {
    // Encoded, as XML cannot hold every character that a key can.
    Headers parameters = {{"list-type", "2"}, {"encoding-type", "url"}, {"prefix", prefix}};
    if (!recursive) parameters.emplace_back("delimiter", "/");
    if (!token.empty()) parameters.emplace_back("continuation-token", token);
    const Element page = list_page(site, bucket, parameters);
    const bool is_encoded = page["EncodingType"] == "url";
    for (const Element& item : page.children) {
      if (item.name != "Contents" && item.name != "CommonPrefixes") continue;
      std::string key = item[item.name == "Contents" ? "Key" : "Prefix"];
      if (is_encoded) {
        std::replace(key.begin(), key.end(), '+', ' ');
        key = decoded(key);
      }
      if (!key.starts_with(prefix) || key == prefix) continue;
      const auto size = whole_number(item["Size"]);
      if (!size && !key.ends_with('/'))
        base::fail_io(EIO, "list", site->location, "the store gives an object no size");
      if (!lister(key.substr(prefix.size()), size.value_or(0))) return;
    }
    if (page["IsTruncated"] != "true") return;
    const std::string next = page["NextContinuationToken"];
    if (next.empty() || next == token) {
      base::fail_io(EIO, "list", site->location, "the store does not say how its list goes on");
    }
    token = next;
  }
}

void delete_object(const std::shared_ptr<Site>& site) {
  const auto compose = [site] { return Message{.method = "DELETE", .url = site->url()}; };
  await(std::bind_front(ask, site, Question{"remove", compose, {}, /*expected=*/404}));
}

}  // namespace headrace::storage::remote
