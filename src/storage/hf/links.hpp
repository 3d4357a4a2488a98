#pragma once

#include <optional>

#include "storage/hf/memo.hpp"
#include "storage/remote/checksum.hpp"

namespace headrace::storage::hf {

/// Where the bytes of one file of one commit are served.
struct Link {
  remote::Url url;
  std::optional<std::uint64_t> size = {};
  std::optional<remote::Checksum> checksum = {};
};

using Links = Memo<Link>;

/// Replies with a link other than `refused`: one that the process got lately, or a new one.
void find_link(const std::shared_ptr<HubSite>& site, const Links::Answer& refused, Stop stop,
               Links::Reply reply);

}  // namespace headrace::storage::hf
