#include "storage/azure/container.hpp"

#include <algorithm>
#include <unordered_set>

#include "base/failure.hpp"
#include "storage/name.hpp"
#include "storage/remote/exchange.hpp"
#include "storage/remote/xml.hpp"

namespace headrace::storage::remote {
namespace {

/// An empty one if there is none.
const Element& child_of(const Element& parent, std::string_view name) {
  static const Element none;
  const auto found = std::ranges::find(parent.children, name, &Element::name);
  return found != parent.children.end() ? *found : none;
}

Element fetch_page(const std::shared_ptr<AzureSite>& site, const Url& url) {
  const auto page = std::make_shared<Element>();
  const auto compose = [url] { return Message{.url = url}; };
  const auto conclude = [page](const Response& response) {
    *page = Element::parse(response.body);
    if (page->name != "EnumerationResults") throw Fault(EIO, "the answer is no list", true);
  };
  await(std::bind_front(ask, site, Question{"list", compose, conclude}));
  return std::move(*page);
}

/// That of a folder ends with a slash.
std::string key_of(const Element& item) {
  const Element& name = child_of(item, "Name");
  std::string key = name.attribute("Encoded") == "true" ? decoded(name.text) : name.text;
  const bool is_folder = child_of(item, "Properties")["ResourceType"] == "directory" ||
                         base::normalised(child_of(item, "Metadata")["hdi_isfolder"]) == "true";
  if (is_folder && !key.ends_with('/')) key += '/';
  return key;
}

}  // namespace

void list_container(const std::shared_ptr<AzureSite>& site, bool recursive, const Lister& lister) {
  std::string prefix = site->key();
  if (!prefix.empty() && !prefix.ends_with('/')) prefix += '/';
  Url first = site->container_url();
  // With up to 8 KiB of metadata each, more blobs could exceed the longest answer that we take.
  first.with("restype", "container")
      .with("comp", "list")
      .with("include", "metadata")
      .with("maxresults", "1500");
  if (!prefix.empty()) first.with("prefix", prefix);
  if (!recursive) first.with("delimiter", "/");

  std::unordered_set<std::string> folders;  // One may come both as a blob and as a prefix.
  for (std::string marker;;) {
    const Element page =
        fetch_page(site, marker.empty() ? first : Url(first).with("marker", marker));
    for (const Element& item : child_of(page, "Blobs").children) {
      const std::string key = key_of(item);
      if (!key.starts_with(prefix) || key == prefix) continue;
      if (key.ends_with('/') && !folders.insert(key).second) continue;
      const auto size = whole_number(child_of(item, "Properties")["Content-Length"]);
      if (!size && !key.ends_with('/'))
        base::fail_io(EIO, "list", site->location, "the store gives a blob no size");
      if (!lister(key.substr(prefix.size()), size.value_or(0))) return;
    }
    const std::string next = page["NextMarker"];
    if (next.empty()) return;
    if (next == marker) {
      base::fail_io(EIO, "list", site->location, "the store does not say how its list goes on");
    }
    marker = next;
  }
}

}  // namespace headrace::storage::remote
