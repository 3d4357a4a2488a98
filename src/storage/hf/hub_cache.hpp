#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "storage/hf/hub_site.hpp"
#include "storage/store.hpp"

namespace headrace::storage::hf {

/// What huggingface_hub has kept on disk of one name. It is only ever read. But for `commit`, the
/// name's revision must be a commit.
class HubCache {
 public:
  explicit HubCache(const HubSite& site);

  /// Where the revision was at the last download. Empty if that is not known.
  std::string commit() const;
  /// Where the file or folder would be.
  std::string path() const;
  /// Nothing if it is not here, or is a file that has lost bytes.
  std::optional<Status> held() const;
  /// Whether huggingface_hub has learnt that the commit has no such file.
  bool is_known_missing() const;
  /// As `Store::list`, from the record of all of the commit's files. False if there is no record.
  bool list(bool recursive, const Lister& lister) const;

 private:
  using Sizes = std::map<std::string, std::uint64_t>;

  std::shared_ptr<const Sizes> record() const;

  const HubName name_;
  const std::filesystem::path repository_;
};

}  // namespace headrace::storage::hf
