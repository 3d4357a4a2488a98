#pragma once

#include <cstring>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "formats/arrow/layout.hpp"
#include "headrace/record_batch.hpp"

// What Arrow's C structs say, as values, and with the size of every buffer.
namespace headrace::detail {

struct ArrowField {
  std::string format;
  std::string name;
  std::string metadata;  ///< Encoded as in the C struct. Empty if there is none.
  std::int64_t flags = 0;
  columnar::Layout layout;
  std::vector<ArrowField> children;
  std::vector<ArrowField> dictionary;  ///< One or none.
  /// The indices of the children, in the order of their names. Only a schema's root has them.
  std::vector<std::size_t> by_name;
};

struct ArrowNode {
  static constexpr std::int64_t uncounted = -1;

  columnar::Layout layout;
  std::int64_t length = 0;
  std::int64_t offset = 0;
  std::int64_t null_count = 0;
  std::vector<Span> buffers;  ///< An absent bitmap is empty.
  std::vector<ArrowNode> children;
  std::vector<ArrowNode> dictionary;  ///< One or none.

  /// That of `rows` of its rows, if it can be told without counting.
  std::int64_t null_count_of(std::int64_t rows) const noexcept {
    if (null_count == 0 || rows == 0) return 0;
    if (null_count == length) return rows;
    return rows == length ? null_count : uncounted;
  }
};

/// Makes and opens the public handles.
struct ArrowAccess {
  static Schema schema(ArrowField root);
  static RecordBatch batch(const Schema& schema, ArrowNode root, const Place& place);
  static Table table(const Schema& schema, std::vector<ArrowNode> roots, const Place& place);
  static Column column(std::shared_ptr<const ArrowField> field,
                       std::shared_ptr<const ArrowNode> node, const Place& place);

  static const std::shared_ptr<const ArrowField>& root(const Schema& schema) noexcept {
    return schema.root_;
  }
  static const ArrowNode& root(const RecordBatch& batch) noexcept { return *batch.root_; }
};

}  // namespace headrace::detail

namespace headrace::columnar {

using Access = detail::ArrowAccess;
using Field = detail::ArrowField;
using Node = detail::ArrowNode;

/// Throws InvalidArgument unless exactly one column has the name.
std::size_t find_column(const Schema& schema, std::string_view name);

/// Throws InvalidArgument about an array of this field.
template <class... Args>
[[noreturn]] void refuse(const Field& field, fmt::format_string<const Args&...> pattern,
                         const Args&... arguments) {
  base::fail("the Arrow array '{}' of type '{}' {}", field.name, field.format,
             base::format(pattern, arguments...));
}

enum class Dictionaries : std::uint8_t { skip, include };

/// Calls `visit` with the node and everything under it.
template <class AnyNode, class Visit>
void walk(AnyNode& node, Dictionaries dictionaries, const Visit& visit) {
  visit(node);
  for (auto& child : node.children) walk(child, dictionaries, visit);
  if (dictionaries == Dictionaries::skip) return;
  for (auto& values : node.dictionary) walk(values, dictionaries, visit);
}

/// The one boundary of an array without rows, whose own buffer Arrow may leave empty.
const Span& zero_boundary();

/// Reads an offset of four or eight bytes, at any alignment.
inline std::int64_t load_offset(const std::byte* at, std::size_t width) {
  const auto load = [at](auto value) -> std::int64_t {
    std::memcpy(&value, at, sizeof value);
    return value;
  };
  return width == 4 ? load(std::int32_t{}) : load(std::int64_t{});
}

/// How far into `range` a pointer lies, if it does.
inline std::optional<std::size_t> position_in(const Span& range, const void* pointer) {
  const std::uint64_t position = base::address_of(pointer) - base::address_of(range.data());
  return position < range.size() ? std::optional(position) : std::nullopt;
}

/// Whether the host can read it, and without waiting for a stream.
inline bool on_host(MemoryKind kind) {
  return kind == MemoryKind::pageable || kind == MemoryKind::pinned;
}

/// Releases a C struct that has not been moved on. It starts out released.
template <class Struct>
struct Owned {
  Owned() = default;
  explicit Owned(Struct* source) : value(*source) { source->release = nullptr; }
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() {
    if (value.release != nullptr) value.release(&value);
  }

  Struct value = {};
};

}  // namespace headrace::columnar
