#pragma once

#include <string>

#include "base/descriptor.hpp"
#include "base/fork.hpp"
#include "storage/local/handle.hpp"
#include "storage/local/opening.hpp"

namespace headrace::storage::local {

/// The name that an atomic write will get. Until then its file has no name, so that even a killed
/// process leaves nothing behind; where the file system cannot do that, it has a hidden one.
class PendingName {
 public:
  /// Refuses now what would prevent publishing later.
  explicit PendingName(const Opening& opening);
  PendingName(const PendingName&) = delete;
  PendingName& operator=(const PendingName&) = delete;
  ~PendingName();

  /// Makes the file, with the permissions of the one that it will replace. cuFile opens files
  /// again by name, and so needs a `named` one.
  Handle create(bool named);
  /// Gives a synced file the name, durably.
  void publish(const Handle& file);
  /// Throws in a forked child: the write is its parent's to finish.
  void require_own() const;

 private:
  /// Gives the hidden file the name. Returns 0 or an `errno` value.
  int rename_hidden();
  void link(const Handle& file, const std::string& name) const;

  std::string location_;
  bool exclusive_;
  std::string folder_path_;
  base::Descriptor folder_;
  std::string name_;
  std::string hidden_name_;
  base::Birthplace birthplace_;
};

/// For a file that is not to be seen, and is to be renamed or removed soon.
std::string fresh_hidden_name();

/// Makes the names in a folder durable, as far as its file system and the caller's rights allow.
void sync_folder(int parent, const std::string& path, const std::string& location);

}  // namespace headrace::storage::local
