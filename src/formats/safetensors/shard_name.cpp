#include "formats/safetensors/shard_name.hpp"

#include <algorithm>
#include <charconv>

#include "base/random_hex.hpp"
#include "base/text.hpp"

namespace headrace::safetensors {
namespace {

constexpr std::size_t tag_length = 12;
constexpr std::string_view digits = "0123456789";

bool drop_suffix(std::string_view& text, std::string_view suffix) {
  if (!text.ends_with(suffix)) return false;
  text.remove_suffix(suffix.size());
  return true;
}

void drop_last_separator(std::string_view& text) {
  if (text.ends_with('-') || text.ends_with('_') || text.ends_with('.')) text.remove_suffix(1);
}

/// Removes a last part "-TAG", and returns the tag.
std::string_view take_tag(std::string_view& text) {
  const std::size_t hyphen = text.find_last_not_of("0123456789abcdef");
  if (hyphen == std::string_view::npos || text[hyphen] != '-' ||
      text.size() - hyphen - 1 != tag_length) {
    return {};
  }
  const std::string_view tag = text.substr(hyphen + 1);
  text = text.substr(0, hyphen);
  return tag;
}

bool read_number(std::string_view word, std::size_t& number) {
  return std::from_chars(word.data(), word.data() + word.size(), number).ec == std::errc();
}

bool is_precision(std::string_view word) {
  return (word.starts_with("fp") || word.starts_with("bf")) && word.find_first_of(digits) == 2;
}

/// `name` has no suffix, and the word "of" at `position`.
std::optional<ShardName> parse_around(std::string_view name, std::size_t position) {
  std::string_view before = name.substr(0, position);
  std::string_view after = name.substr(position + 2);
  drop_last_separator(before);
  if (after.find_first_of("-_.") == 0) after.remove_prefix(1);
  const std::size_t number_start = before.find_last_not_of(digits) + 1;
  const std::size_t count_end = std::min(after.find_first_not_of(digits), after.size());

  ShardName shard;
  if (!read_number(before.substr(number_start), shard.number) ||
      !read_number(after.substr(0, count_end), shard.count)) {
    return {};
  }
  shard.pattern = base::format("{}*{}{}", name.substr(0, number_start), name.substr(before.size()),
                               file_suffix);
  before = before.substr(0, number_start);
  drop_last_separator(before);
  drop_suffix(before, file_suffix);
  after.remove_prefix(count_end);
  shard.tag = take_tag(after);
  CheckpointName checkpoint = CheckpointName::parse(std::string(before).append(after));
  shard.stem = std::move(checkpoint.stem);
  shard.variant = std::move(checkpoint.variant);
  return shard;
}

}  // namespace

CheckpointName CheckpointName::parse(std::string_view text) {
  std::size_t dot = text.find('.');
  if (dot == std::string_view::npos || text.ends_with('.')) return {std::string(text)};
  const std::string_view first = text.substr(0, dot);
  if (first != transformers_stem && first != diffusers_stem && first != peft_stem) {
    dot = text.rfind('.');
    if (!is_precision(text.substr(dot + 1))) return {std::string(text)};
  }
  return {std::string(text.substr(0, dot)), std::string(text.substr(dot + 1))};
}

std::string CheckpointName::text() const { return variant.empty() ? stem : stem + "." + variant; }

std::string ShardName::fresh_tag() { return base::random_hex(tag_length); }

std::string ShardName::text() const {
  return base::format("{}-{:05}-of-{:05}{}{}{}", checkpoint().text(), number, count,
                      tag.empty() ? "" : "-", tag, file_suffix);
}

std::optional<ShardName> parse_shard_name(std::string_view name) {
  if (!drop_suffix(name, file_suffix)) return {};
  for (std::size_t position = name.size(); position-- > 1;) {
    if (base::normalised(name.substr(position, 2)) != "of") continue;
    if (auto shard = parse_around(name, position)) return shard;
  }
  return {};
}

std::vector<std::string> index_names(const CheckpointName& name) {
  const auto& [stem, variant] = name;
  if (variant.empty()) return {stem + std::string(index_suffix)};
  return {base::format("{}{}.index.{}.json", stem, file_suffix, variant),
          base::format("{}{}.{}.index.json", stem, file_suffix, variant),
          name.text() + std::string(index_suffix)};
}

std::optional<CheckpointName> parse_index_name(std::string_view name) {
  constexpr std::string_view word = ".index";
  const std::size_t stem_end = name.rfind(file_suffix);
  if (stem_end == std::string_view::npos || !drop_suffix(name, ".json")) return {};
  std::string_view variant = name.substr(stem_end + file_suffix.size());
  if (variant.starts_with(word)) {
    variant.remove_prefix(word.size());
  } else if (!drop_suffix(variant, word)) {
    return {};
  }
  if (!variant.empty() && !variant.starts_with('.')) return {};
  return CheckpointName::parse(std::string(name.substr(0, stem_end)).append(variant));
}

}  // namespace headrace::safetensors
