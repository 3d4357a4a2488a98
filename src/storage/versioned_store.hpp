#pragma once

#include <map>
#include <string>

#include "storage/store.hpp"

namespace headrace::storage {

/// The commits that have been chosen so far, by the branch or tag that led to each.
using Pins = std::map<std::string, std::string>;

/// A store whose names hold a revision, which may move from one commit to another.
class VersionedStore : public Store {
 public:
  /// `name` with a commit for its revision: the one in `pins`, or else today's, which it adds.
  virtual std::string pinned(const std::string& name, const RemoteOptions& options,
                             Pins& pins) const = 0;

 protected:
  ~VersionedStore() = default;
};

/// The same for a location of any kind. Most stay as they are, at no cost.
std::string pinned(const std::string& name, const RemoteOptions& options, Pins& pins);

}  // namespace headrace::storage
