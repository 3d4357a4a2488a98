#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the names of a model folder's files say, with no I/O.
namespace headrace::safetensors {

inline constexpr std::string_view file_suffix = ".safetensors";
inline constexpr std::string_view index_suffix = ".safetensors.index.json";

inline constexpr std::string_view transformers_stem = "model";
inline constexpr std::string_view diffusers_stem = "diffusion_pytorch_model";
inline constexpr std::string_view peft_stem = "adapter_model";

/// The checkpoint that a file belongs to.
struct CheckpointName {
  std::string stem;
  std::string variant = {};  ///< Such as "fp16".

  /// Whatever follows one of the libraries' stems is a variant. Other stems may hold dots, as
  /// "flux.1" does, so there only a precision is one.
  static CheckpointName parse(std::string_view text);
  /// "STEM" or "STEM.VARIANT".
  std::string text() const;

  friend bool operator==(const CheckpointName&, const CheckpointName&) = default;
};

/// "STEM-00001-of-00003.safetensors", with "-TAG" before the suffix if there is one. A save tags
/// its shards when they must not be taken for others, and such shards count only through an index.
struct ShardName {
  std::string stem;
  std::size_t number = 0;
  std::size_t count = 0;
  std::string tag = {};
  std::string variant = {};
  /// The name that was parsed, with "*" for its number. The shards of one set have the same.
  std::string pattern = {};

  static std::string fresh_tag();
  CheckpointName checkpoint() const { return {stem, variant}; }
  /// In the spelling of transformers.
  std::string text() const;
};

/// Also takes "model_1_of_3", "model.safetensors-00001-of-00003", and a variant before or after
/// the numbers. Any other words after them count as part of the stem.
std::optional<ShardName> parse_shard_name(std::string_view name);

/// What a checkpoint's index may be called, in the order in which loads look: the current spelling,
/// the one that diffusers used to write, and ours for a name with a dot.
std::vector<std::string> index_names(const CheckpointName& name);

/// Takes "STEM.safetensors.index.json", with a variant after any of its first three parts.
std::optional<CheckpointName> parse_index_name(std::string_view name);

}  // namespace headrace::safetensors
