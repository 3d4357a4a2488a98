#include "formats/arrow/import.hpp"

#include <array>

#include "base/failure.hpp"
#include "headrace/copy.hpp"

namespace headrace::columnar {
namespace {

using Kind = Layout::Kind;

void check_counts(const Field& field, const ArrowArray& array) {
  if (array.length < 0 || array.offset < 0 || array.length >= INT64_MAX - array.offset ||
      array.null_count < Node::uncounted || array.null_count > array.length) {
    refuse(field, "cannot have {} rows from offset {}, with {} nulls", array.length, array.offset,
           array.null_count);
  }
  const auto buffers = static_cast<std::int64_t>(field.layout.buffer_count());
  // Views end with the sizes of their byte buffers, and some producers give nulls a bitmap's slot.
  const bool suits =
      field.layout.kind == Kind::binary_view
          ? array.n_buffers > buffers
          : array.n_buffers == buffers || (field.layout.kind == Kind::null && array.n_buffers == 1);
  if (!suits || (buffers > 0 && array.buffers == nullptr)) {
    refuse(field, "cannot have {} buffers", array.n_buffers);
  }
  if (array.n_children != std::ssize(field.children) ||
      (array.n_children > 0 && array.children == nullptr)) {
    refuse(field, "has {} children, but its type has {}", array.n_children, field.children.size());
  }
  if ((array.dictionary == nullptr) != field.dictionary.empty()) {
    refuse(field, "and its type disagree on whether it has a dictionary");
  }
}

void check_children(const Field& field, const Node& node) {
  const std::optional<std::int64_t> each = node.layout.child_rows();
  if (!each) return;
  const std::int64_t rows = node.offset + node.length;
  for (const Node& child : node.children) {
    if (*each > 0 && child.length / *each < rows) {
      refuse(field, "has {} rows, for which a child of {} is too short", rows, child.length);
    }
  }
}

// Arrow wants a record batch to have no offset or bitmap, and columns of exactly its length.
void flatten(Node& root) {
  if (root.null_count != 0) base::fail("a struct array with null rows is not a record batch");
  for (Node& column : root.children) {
    column.null_count = column.null_count_of(root.length);
    column.length = root.length;
    column.offset = root.length > 0 ? column.offset + root.offset : 0;
  }
  root.offset = 0;
  root.buffers[0] = {};
}

}  // namespace

const Span& zero_boundary() {
  static constexpr std::int64_t zero = 0;
  static const Span span(&zero, sizeof zero);
  return span;
}

bool is_within(const Node& root, Dictionaries dictionaries, const Span& range) {
  bool within = true;
  walk(root, dictionaries, [&](const Node& node) {
    for (const Span& buffer : node.buffers) {
      if (buffer.size() == 0 || buffer.data() == zero_boundary().data()) continue;
      within = within && position_in(range, buffer.data());
    }
  });
  return within;
}

Import::Import(const Schema& schema, ArrowArray* array, Window window, bool in_cuda)
    : window_(std::move(window)), in_cuda_(in_cuda) {
  if (array == nullptr) base::fail("an Arrow array is missing");
  const auto taken = std::make_shared<Owned<ArrowArray>>(array);
  owner_ = taken;
  take(*Access::root(schema), &taken->value, root_);
}

void Import::take(const Field& field, const ArrowArray* array, Node& node) {
  if (array == nullptr || array->release == nullptr) {
    refuse(field, "is missing or was already released");
  }
  check_counts(field, *array);
  node.layout = field.layout;
  node.length = array->length;
  node.offset = array->length > 0 ? array->offset : 0;
  node.null_count = array->null_count;
  take_buffers(field, *array, node);
  take_bytes(field, *array, node);

  if (node.layout.kind == Kind::null) {
    node.null_count = node.length;
  } else if (!node.layout.has_validity() || node.buffers[0].size() == 0) {
    if (node.null_count > 0) refuse(field, "has {} nulls but no bitmap", node.null_count);
    node.null_count = 0;
  }

  node.children.resize(field.children.size());
  for (std::size_t index = 0; index < node.children.size(); ++index) {
    take(field.children[index], array->children[index], node.children[index]);
  }
  check_children(field, node);
  if (array->dictionary != nullptr) {
    take(field.dictionary.front(), array->dictionary, node.dictionary.emplace_back());
  }
}

void Import::take_buffers(const Field& field, const ArrowArray& array, Node& node) {
  const Layout& layout = node.layout;
  node.buffers.resize(layout.kind == Kind::binary_view
                          ? static_cast<std::size_t>(array.n_buffers - 1)
                          : layout.buffer_count());
  if (node.length == 0) {
    // Producers differ on whether the one boundary is there, so it is never read.
    if (layout.has_boundaries()) {
      node.buffers[1] = in_cuda_ ? Span(array.buffers[1], 0, owner_) : zero_boundary();
    }
    return;
  }
  for (std::size_t index = 0; index < layout.buffer_count(); ++index) {
    const std::optional<std::uint64_t> bits = layout.row_bits(index);
    const void* address = array.buffers[index];
    if (!bits || (index == 0 && layout.has_validity() && address == nullptr)) continue;
    const auto rows = static_cast<std::uint64_t>(node.offset + node.length) +
                      (index == 1 && layout.has_boundaries() ? 1 : 0);
    if (*bits > 0 && rows > base::max_file_size / *bits) {
      refuse(field, "has {} rows, which no memory can hold", rows);
    }
    node.buffers[index] = locate(field, address, (rows * *bits + 7) / 8);
  }
}

void Import::take_bytes(const Field& field, const ArrowArray& array, Node& node) {
  if (node.layout.kind == Kind::binary && node.length > 0) {
    const Span& offsets = node.buffers[1];
    const Span last = offsets.subspan(offsets.size() - node.layout.width, node.layout.width);
    unsized_.push_back({&field, &node.buffers[2], array.buffers[2], last});
  }
  if (node.layout.kind != Kind::binary_view) return;
  const std::size_t first = node.layout.buffer_count();
  const std::size_t count = node.buffers.size() - first;
  // Producers differ on whether these are on the host or beside the data.
  const Span sizes(array.buffers[node.buffers.size()], count * sizeof(std::int64_t));
  for (std::size_t index = 0; index < count; ++index) {
    unsized_.push_back({&field, &node.buffers[first + index], array.buffers[first + index],
                        sizes.subspan(index * sizeof(std::int64_t), sizeof(std::int64_t))});
  }
}

Span Import::locate(const Field& field, const void* address, std::uint64_t size) {
  if (size == 0) return {};
  if (address == nullptr) refuse(field, "lacks a buffer of {} bytes", size);
  if (const auto position = position_in(window_.seen, address)) {
    if (!base::fits(*position, size, window_.real.size())) {
      refuse(field, "needs {} bytes at offset {}, but the data ends at {}", size, *position,
             window_.real.size());
    }
    return window_.real.subspan(*position, size);
  }
  if (in_cuda_) {
    // Left writable, as some frameworks take no other kind.
    Span span = Span::from_cuda(const_cast<void*>(address), size, owner_);
    if (!context_) context_ = span.context();
    return span;
  }
  Span span(address, size, owner_);
  if (span.kind() == MemoryKind::device) refuse(field, "is in device memory, not on the host");
  return span;
}

Node Import::finish() && {
  std::vector<std::array<std::byte, sizeof(std::int64_t)>> sizes(unsized_.size());
  const Span landing(sizes);
  std::vector<Copy> downloads;
  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const Span& from = unsized_[index].size;
    if (on_host(from.kind())) {
      std::memcpy(sizes[index].data(), from.data(), from.size());
    } else {
      downloads.push_back({landing.subspan(index * sizeof sizes[0], from.size()), from});
    }
  }
  if (!downloads.empty()) copy(downloads);

  for (std::size_t index = 0; index < sizes.size(); ++index) {
    const Unsized& entry = unsized_[index];
    const std::int64_t size = load_offset(sizes[index].data(), entry.size.size());
    if (size < 0) refuse(*entry.field, "cannot have {} bytes of values", size);
    *entry.buffer = locate(*entry.field, entry.address, static_cast<std::uint64_t>(size));
  }
  flatten(root_);
  return std::move(root_);
}

}  // namespace headrace::columnar
