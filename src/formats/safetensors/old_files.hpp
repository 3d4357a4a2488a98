#pragma once

#include <set>
#include <string>
#include <vector>

#include "formats/safetensors/replacement.hpp"

namespace headrace::safetensors {

/// What a folder holds of the checkpoint that a save replaces, and of others.
class OldFiles {
 public:
  /// `index` need not exist. It is read last.
  OldFiles(const Location& index, std::string stem);

  /// Without a listing, a server shows only the files that the index names.
  bool has_listing() const noexcept { return has_listing_; }
  const std::set<std::string>& names() const noexcept { return names_; }
  bool has(const std::string& name) const { return names_.contains(name); }
  bool has_weights() const;
  /// Whether another index of the folder may list the file, or anything in a folder of that name. A
  /// checkpoint is kept by copying or renaming its index, also to a name such as "*.json.old".
  bool is_kept(const std::string& name) const { return keeps_all_ || kept_.contains(name); }
  /// The same for any index, the save's own too.
  bool is_listed(const std::string& name) const;

  /// Counts the files that a former index listed as part of the old checkpoint. Returns false if
  /// it cannot be read.
  bool add_former_index(const Location& index);
  /// The shards that `checkpoint` puts out of date and no other index keeps, without the single
  /// file. Those are the ones named like its own, and of those that the old index lists the ones
  /// that are numbered, or whose tensors it all replaces. On a server, tagged ones must be listed:
  /// a save that is under way may need the others.
  std::vector<std::string> outdated_shards(const NewCheckpoint& checkpoint) const;

 private:
  void add_tensors(const WeightMap& weight_map);

  std::string stem_;
  bool is_local_;
  bool has_listing_ = false;
  std::set<std::string> names_;  // Without folders.
  std::set<std::string> kept_;
  bool keeps_all_ = false;
  std::set<std::string> listed_;
  bool lists_all_ = false;
  std::multimap<std::string, std::string> old_tensors_;  // By their file.
};

}  // namespace headrace::safetensors
