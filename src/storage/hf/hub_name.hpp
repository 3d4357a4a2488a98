#pragma once

#include <string>
#include <string_view>

namespace headrace::storage::hf {

/// The parts of `hf://[datasets/|spaces/]owner/repository[@revision][/path]`.
struct HubName {
  std::string kind = "models";
  std::string repository;  ///< With its owner.
  std::string revision = "main";
  std::string path;  ///< With no slash at either end; empty for the root.
  bool ends_with_slash = false;

  /// Throws InvalidArgument. No part of a valid name leads out of a folder.
  explicit HubName(const std::string& url);

  /// The repository as its URLs spell it, in which a model has no kind.
  std::string place() const { return kind == "models" ? repository : kind + "/" + repository; }
  std::string text() const;
};

bool is_commit(std::string_view revision);

}  // namespace headrace::storage::hf
