#include "formats/arrow/validator.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "formats/arrow/bitmap.hpp"

namespace headrace::columnar {
namespace {

template <class Number>
Number element(const Span& buffer, std::int64_t index) {
  Number number = 0;
  std::memcpy(&number, buffer.data() + static_cast<std::size_t>(index) * sizeof number,
              sizeof number);
  return number;
}

/// Calls `use` with a zero of the layout's type of integer.
template <class Use>
void with_integer(const Field& field, const Use& use) {
  const bool is_signed = field.layout.kind != Layout::Kind::fixed || field.format[0] >= 'a';
  const auto pick = [&](auto zero) {
    is_signed ? use(zero) : use(std::make_unsigned_t<decltype(zero)>());
  };
  const std::uint32_t width = field.layout.dtype ? field.layout.width : 0;
  if (width == 1) return pick(std::int8_t{0});
  if (width == 2) return pick(std::int16_t{0});
  if (width == 4) return pick(std::int32_t{0});
  if (width == 8) return pick(std::int64_t{0});
  refuse(field, "must hold integers");
}

/// Whether `size` elements from `offset` are among `limit`.
bool is_among(std::int64_t offset, std::int64_t size, std::int64_t limit) {
  return offset >= 0 && size >= 0 && offset <= limit && size <= limit - offset;
}

/// Some rows of one array, by their positions in its buffers.
class RowCheck {
 public:
  RowCheck(const Field& field, const Node& node, std::int64_t first, std::int64_t count)
      : field_(field), node_(node), start_(node.offset + first), end_(start_ + count) {}

  void boundaries(std::int64_t limit) const {
    const Span& offsets = node_.buffers[1];
    with_integer(field_, [&]<class Offset>(Offset) {
      const auto at = [&](std::int64_t row) { return element<Offset>(offsets, row); };
      const auto inside = [&](std::int64_t row) {
        return is_among(static_cast<std::int64_t>(at(row)), 0, limit);
      };
      const auto descends = [&](std::int64_t row) { return at(row) > at(row + 1); };
      std::optional<std::int64_t> row = inside(start_) ? find(descends) : start_;
      if (!row && !inside(end_)) row = end_ - 1;
      if (!row) return;
      refuse(field_, "has {} values, but the offsets of row {} run from {} to {}", limit,
             *row - node_.offset, at(*row), at(*row + 1));
    });
  }

  void list_views() const {
    const std::int64_t limit = node_.children.front().length;
    with_integer(field_, [&]<class Offset>(Offset) {
      const auto at = [&](std::size_t buffer, std::int64_t row) {
        return static_cast<std::int64_t>(element<Offset>(node_.buffers[buffer], row));
      };
      const auto outside = [&](std::int64_t row) {
        return !is_among(at(1, row), at(2, row), limit);
      };
      if (const auto row = find(outside)) {
        refuse(field_, "has {} values, but row {} takes {} from offset {}", limit,
               *row - node_.offset, at(2, *row), at(1, *row));
      }
    });
  }

  // A view is a size and, unless the bytes fit in it, their first four, a buffer and an offset.
  void binary_views() const {
    constexpr std::int64_t longest_inline = 12;
    const std::span<const Span> bytes = std::span(node_.buffers).subspan(2);
    const auto word = [&](std::int64_t row, std::int64_t index) -> std::int64_t {
      return element<std::int32_t>(node_.buffers[1], 4 * row + index);
    };
    const auto outside = [&](std::int64_t row) {
      if (word(row, 0) <= longest_inline) return word(row, 0) < 0;
      const auto buffer = static_cast<std::size_t>(word(row, 2));
      return buffer >= bytes.size() ||
             !is_among(word(row, 3), word(row, 0), static_cast<std::int64_t>(bytes[buffer].size()));
    };
    if (const auto row = find_unless_null(outside)) {
      refuse(field_, "has no {} bytes at offset {} of buffer {}, as the view in row {} claims",
             word(*row, 0), word(*row, 3), word(*row, 2), *row - node_.offset);
    }
  }

  void members() const {
    const std::array<const Node*, type_ids> children = children_by_type_id();
    const auto id = [&](std::int64_t row) { return element<std::uint8_t>(node_.buffers[0], row); };
    if (const auto row = find([&](std::int64_t each) { return children[id(each)] == nullptr; })) {
      refuse(field_, "has the unknown type id {} in row {}", id(*row), *row - node_.offset);
    }
    if (node_.layout.kind != Layout::Kind::dense_union) return;
    const auto at = [&](std::int64_t row) { return element<std::int32_t>(node_.buffers[1], row); };
    const auto outside = [&](std::int64_t row) {
      return !is_among(at(row), 1, children[id(row)]->length);
    };
    if (const auto row = find(outside)) {
      refuse(field_, "has the offset {} in row {}, for a child of {} rows", at(*row),
             *row - node_.offset, children[id(*row)]->length);
    }
  }

  void indices() const {
    const auto limit = static_cast<std::uint64_t>(node_.dictionary.front().length);
    with_integer(field_, [&]<class Index>(Index) {
      const auto at = [&](std::int64_t row) { return element<Index>(node_.buffers[1], row); };
      const auto outside = [&](std::int64_t row) {
        return static_cast<std::uint64_t>(at(row)) >= limit;
      };
      if (const auto row = find_unless_null(outside)) {
        refuse(field_, "has the index {} in row {}, for a dictionary of {} values", at(*row),
               *row - node_.offset, limit);
      }
    });
  }

  /// For the first child of an array of runs.
  void run_ends() const {
    with_integer(field_, [&]<class End>(End) {
      const auto at = [&](std::int64_t row) {
        return row < node_.offset ? End() : element<End>(node_.buffers[1], row);
      };
      if (const auto row = find([&](std::int64_t each) { return at(each) <= at(each - 1); })) {
        refuse(field_, "has a run from row {} to row {}", at(*row - 1), at(*row));
      }
    });
  }

 private:
  static constexpr std::size_t type_ids = 256;

  template <class Wrong>
  std::optional<std::int64_t> find(const Wrong& wrong) const {
    // A loop without an exit can be vectorized, and nearly all data is right.
    unsigned any = 0;
    for (std::int64_t row = start_; row < end_; ++row) any |= wrong(row) ? 1 : 0;
    for (std::int64_t row = start_; any != 0 && row < end_; ++row) {
      if (wrong(row)) return row;
    }
    return std::nullopt;
  }

  template <class Wrong>
  std::optional<std::int64_t> find_unless_null(const Wrong& wrong) const {
    const std::optional<std::int64_t> first = find(wrong);
    if (!first || node_.null_count == 0) return first;
    return find([&](std::int64_t row) { return is_set(node_.buffers[0], row) && wrong(row); });
  }

  // The format is "+us:" or "+ud:", and then each child's id.
  std::array<const Node*, type_ids> children_by_type_id() const {
    std::array<const Node*, type_ids> children = {};
    const std::string& format = field_.format;
    std::size_t at = format.find(':');
    for (const Node& child : node_.children) {
      std::size_t id = type_ids;
      if (at != std::string::npos) {
        std::from_chars(format.data() + at + 1, format.data() + format.size(), id);
        at = format.find(',', at + 1);
      }
      if (id > INT8_MAX || children[id] != nullptr) {
        refuse(field_, "needs a type id of its own for each child");
      }
      children[id] = &child;
    }
    return children;
  }

  const Field& field_;
  const Node& node_;
  std::int64_t start_;
  std::int64_t end_;
};

void check_null_count(const Field& field, const Node& node) {
  if (node.null_count <= 0 || !node.layout.has_validity()) return;
  const std::int64_t marked = count_nulls(node.buffers[0], node.offset, node.length);
  if (marked != node.null_count) {
    refuse(field, "claims {} nulls, but its bitmap has {}", node.null_count, marked);
  }
}

void check_runs_cover(const Field& field, const Node& node) {
  const Node& ends = node.children[0];
  std::int64_t covered = 0;
  with_integer(field.children[0], [&]<class End>(End) {
    if (ends.length == 0) return;
    const End last = element<End>(ends.buffers[1], ends.offset + ends.length - 1);
    covered = static_cast<std::int64_t>(+last);
  });
  if (covered < node.offset + node.length || node.children[1].length < ends.length) {
    refuse(field, "has {} rows, but its {} runs end at {} and have {} values",
           node.offset + node.length, ends.length, covered, node.children[1].length);
  }
}

/// Tells arrays apart by their types and their memory. An array and its first rows are the same.
void identify(const Field& field, const Node& node, std::string& key) {
  const auto append = [&key](auto number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof number);
  };
  key += field.format;
  append(node.offset);
  for (const Span& buffer : node.buffers) {
    append(base::address_of(buffer.data()));
    append(buffer.size());
  }
  const auto identify_all = [&](const std::vector<Field>& fields, const std::vector<Node>& nodes) {
    for (std::size_t index = 0; index < nodes.size(); ++index) {
      append(nodes[index].length);
      append(nodes[index].null_count);
      identify(fields[index], nodes[index], key);
    }
  };
  identify_all(field.children, node.children);
  identify_all(field.dictionary, node.dictionary);
}

}  // namespace

void Validator::check(const Schema& schema, const Node& root) {
  checked_before_ = std::exchange(checked_, {});
  const std::vector<Field>& fields = Access::root(schema)->children;
  for (std::size_t index = 0; index < fields.size(); ++index) {
    try {
      check(fields[index], root.children[index], {0, root.children[index].length});
    } catch (const InvalidArgument& error) {
      checked_.clear();
      base::fail("the column '{}' is damaged: {}", fields[index].name, error.what());
    }
  }
}

void Validator::check(const Field& field, const Node& node, Rows rows) {
  if (rows.count == node.length) check_null_count(field, node);
  if (rows.count > 0) {
    const RowCheck these(field, node, rows.first, rows.count);
    switch (node.layout.kind) {
      case Layout::Kind::binary:
        these.boundaries(static_cast<std::int64_t>(node.buffers[2].size()));
        break;
      case Layout::Kind::list:
        these.boundaries(node.children.front().length);
        break;
      case Layout::Kind::list_view:
        these.list_views();
        break;
      case Layout::Kind::binary_view:
        these.binary_views();
        break;
      case Layout::Kind::sparse_union:
      case Layout::Kind::dense_union:
        these.members();
        break;
      case Layout::Kind::run_end: {
        check_runs_cover(field, node);
        const Rows ends = unchecked('r', field.children[0], node.children[0]);
        RowCheck(field.children[0], node.children[0], ends.first, ends.count).run_ends();
        break;
      }
      default:
        if (!node.dictionary.empty()) these.indices();
    }
  }
  check_children(field, node, rows);
  if (!node.dictionary.empty()) check_whole(field.dictionary.front(), node.dictionary.front());
}

void Validator::check_children(const Field& field, const Node& node, Rows rows) {
  std::optional<Rows> used;
  const std::int64_t first = node.offset + rows.first;
  const std::optional<std::int64_t> each = node.layout.child_rows();
  if (reach_ == Reach::used && each) {
    used = {first * *each, rows.count * *each};
  } else if (reach_ == Reach::used && node.layout.kind == Layout::Kind::list) {
    const auto boundary = [&](std::int64_t row) {
      const std::size_t width = node.layout.width;
      return load_offset(node.buffers[1].data() + static_cast<std::size_t>(row) * width, width);
    };
    used = rows.count > 0 ? Rows{boundary(first), boundary(first + rows.count) - boundary(first)}
                          : Rows{0, 0};
  }
  for (std::size_t index = 0; index < node.children.size(); ++index) {
    if (used) {
      check(field.children[index], node.children[index], *used);
    } else {
      check_whole(field.children[index], node.children[index]);
    }
  }
}

// Also without new rows it goes on down, so that the memo keeps what lies below.
void Validator::check_whole(const Field& field, const Node& node) {
  check(field, node, unchecked('a', field, node));
}

Validator::Rows Validator::unchecked(char purpose, const Field& field, const Node& node) {
  std::string key(1, purpose);
  identify(field, node, key);
  if (auto before = checked_before_.extract(key)) checked_.insert(std::move(before));
  Checked& known = checked_[std::move(key)];
  if (known.rows >= node.length) return {0, 0};
  const std::int64_t first = known.rows;
  known = {node, node.length};
  return {first, node.length - first};
}

void validate(const Schema& schema, std::span<const Node> roots) {
  Validator validator(Validator::Reach::all);
  for (const Node& root : roots) validator.check(schema, root);
}

}  // namespace headrace::columnar
