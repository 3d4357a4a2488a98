#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "formats/safetensors/shards.hpp"
#include "formats/safetensors/source.hpp"
#include "formats/slicing.hpp"

namespace headrace::safetensors {

/// A checkpoint's open files and checked headers, all of one version.
class Checkpoint {
 public:
  using Names = std::vector<std::string>;

  /// With `wanted`, the shards that an index gives none of those names stay closed.
  Checkpoint(const Locations& locations, const std::string& variant,
             const std::optional<Names>& wanted = {});
  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;

  const Info& info() const noexcept { return info_; }
  const std::vector<Shard>& shards() const noexcept { return shards_; }
  const Shard& shard_of(const TensorInfo& tensor) const { return shards_[tensor.file]; }
  void require_unchanged() const;

  /// Null if the open shards have no such tensor.
  const TensorInfo* find(std::string_view name) const;
  /// Every tensor's name in the order of the files, also those of the shards that stayed closed.
  const Names& names() const noexcept { return names_; }
  /// Throws InvalidArgument if an index puts one of them, or with none any tensor, in an open shard
  /// that lacks it.
  void require_as_listed(const std::optional<Names>& names) const;

  /// `strides` are the destination's. Errors name the tensor, and its dtype if that is unknown.
  formats::SlicePlan plan(const TensorInfo& tensor, const Slices& slices,
                          const Shape& strides = {}) const;
  /// Throws InvalidArgument: "cannot load 'LOCATION': PROBLEM".
  [[noreturn]] void refuse(std::string_view problem) const;

 private:
  /// A file, and what an index says of it.
  struct Part {
    const OpenIndex* index = nullptr;
    std::vector<std::string_view> listed = {};
    std::optional<std::size_t> request = {};  ///< None if it stays closed.
  };

  struct Absence {
    std::string index;
    std::string shard;
  };

  /// Returns false if a save came between, so that the files may be of two versions.
  bool open(const std::vector<Source>& sources, const std::optional<Names>& wanted);
  static void add_parts(const OpenIndex& index, const std::optional<Names>& wanted,
                        std::vector<Part>& parts, std::vector<ShardRequest>& requests);
  void add_shard(Shard shard, const Part& part);

  std::string name_;
  std::vector<Shard> shards_;
  Info info_;
  Names names_;
  std::unordered_map<std::string_view, const TensorInfo*> by_name_;
  std::map<std::string, Absence> absent_;
};

}  // namespace headrace::safetensors
