#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "formats/safetensors/model_folder.hpp"

namespace headrace::safetensors {

/// What one location stands for: an index, or else files.
class Source {
 public:
  Source(const Location& location, const std::string& variant);

  /// Null if there is none.
  const OpenIndex* index() const noexcept { return index_.get(); }
  const std::vector<Location>& files() const noexcept { return files_; }
  /// Whether a local location still stands for the same. Ask after opening the files.
  bool is_current() const;

 private:
  void take_file(const Location& file);
  void take_folder(const Location& location);
  void take_either(const Location& url);

  std::string variant_;
  std::shared_ptr<const OpenIndex> index_;
  std::vector<Location> files_;
  std::optional<Location> folder_;
  std::vector<std::string> chosen_;
};

}  // namespace headrace::safetensors
