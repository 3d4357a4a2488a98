#pragma once

#include <memory>

#include "storage/hf/hub_site.hpp"
#include "storage/remote/remote.hpp"

namespace headrace::storage::hf {

/// A file of one commit. All of its ranges are read through one link, for as long as that lasts.
std::shared_ptr<Remote> hub_file(const std::shared_ptr<HubSite>& site);

}  // namespace headrace::storage::hf
