#include <algorithm>
#include <numeric>

#include "base/failure.hpp"
#include "formats/arrow/tree.hpp"

namespace headrace {
namespace {

using columnar::Field;
using columnar::Layout;

constexpr int deepest_nesting = 128;

// A count of pairs, then each key and each value behind its length.
std::string copy_metadata(const char* metadata) {
  if (metadata == nullptr) return {};
  std::size_t size = 0;
  const auto next_count = [&] {
    const auto count =
        columnar::load_offset(reinterpret_cast<const std::byte*>(metadata) + size, 4);
    if (count < 0) base::fail("an Arrow schema's metadata has the negative length {}", count);
    size += 4;
    return static_cast<std::size_t>(count);
  };
  for (std::size_t strings = 2 * next_count(); strings > 0; --strings) {
    const std::size_t length = next_count();
    size += length;
  }
  return {metadata, size};
}

Field copy_field(const ArrowSchema* schema, int depth) {
  if (schema == nullptr || schema->release == nullptr || schema->format == nullptr) {
    base::fail("an Arrow schema is missing or was already released");
  }
  if (depth > deepest_nesting) {
    base::fail("an Arrow schema is nested more than {} levels deep", deepest_nesting);
  }
  Field field;
  field.format = schema->format;
  field.name = schema->name != nullptr ? schema->name : "";
  field.metadata = copy_metadata(schema->metadata);
  field.flags = schema->flags;
  field.layout = Layout::parse(field.format);

  const auto count = static_cast<std::size_t>(schema->n_children);
  if (schema->n_children < 0 || count != field.layout.child_count().value_or(count) ||
      (count > 0 && schema->children == nullptr)) {
    base::fail("the Arrow field '{}' of type '{}' cannot have {} children", field.name,
               field.format, schema->n_children);
  }
  for (std::size_t index = 0; index < count; ++index) {
    field.children.push_back(copy_field(schema->children[index], depth + 1));
  }
  if (schema->dictionary != nullptr) {
    field.dictionary.push_back(copy_field(schema->dictionary, depth + 1));
  }
  return field;
}

auto name_in(const Field& root) {
  return [&root](std::size_t index) -> std::string_view { return root.children[index].name; };
}

}  // namespace

Schema detail::ArrowAccess::schema(ArrowField root) {
  root.by_name.resize(root.children.size());
  std::iota(root.by_name.begin(), root.by_name.end(), 0);
  std::ranges::sort(root.by_name, {}, name_in(root));
  return Schema(std::make_shared<const ArrowField>(std::move(root)));
}

Schema Schema::from_arrow(ArrowSchema* schema) {
  if (schema == nullptr) base::fail("an Arrow schema is missing");
  const columnar::Owned taken(schema);
  Field root = copy_field(&taken.value, 0);
  if (root.layout.kind != Layout::Kind::structure) {
    base::fail("a record batch is a struct of columns, but this has the Arrow type '{}'",
               root.format);
  }
  return columnar::Access::schema(std::move(root));
}

std::vector<std::string> Schema::column_names() const {
  std::vector<std::string> names;
  names.reserve(root_->children.size());
  for (const Field& column : root_->children) names.push_back(column.name);
  return names;
}

std::size_t columnar::find_column(const Schema& schema, std::string_view name) {
  const Field& root = *Access::root(schema);
  const auto found = std::ranges::equal_range(root.by_name, name, {}, name_in(root));
  if (found.size() > 1) base::fail("{} columns are named '{}'", found.size(), name);
  if (found.size() == 1) return found.front();
  const std::vector<Field>& all = root.children;
  constexpr std::size_t most_listed = 20;
  std::vector<std::string_view> names;
  for (std::size_t index = 0; index < std::min(all.size(), most_listed); ++index) {
    names.emplace_back(all[index].name);
  }
  if (all.size() > most_listed) names.emplace_back("...");
  base::fail("there is no column '{}' among [{}]", name, base::listed(names));
}

}  // namespace headrace
