#pragma once

#include <memory>
#include <string>

#include "storage/hf/hub_site.hpp"
#include "storage/store.hpp"

/// Questions to the Hub about a repository. Each waits for its answer.
namespace headrace::storage::hf {

/// Where the site's revision was, at most ten seconds ago.
std::string ask_for_commit(const std::shared_ptr<HubSite>& site);

/// As `Store::list`. A folder that the commit lacks is empty, as in a bucket.
void list_on_hub(const std::shared_ptr<HubSite>& site, bool recursive, const Lister& lister);

}  // namespace headrace::storage::hf
