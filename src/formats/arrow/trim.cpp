#include "formats/arrow/trim.hpp"

#include "base/failure.hpp"
#include "formats/arrow/bitmap.hpp"

namespace headrace::columnar {
namespace {

Span scratch(std::size_t size) { return default_allocator().allocate(size, {}); }

Span cut_bitmap(const Span& bitmap, std::size_t first, std::size_t count) {
  const std::size_t size = (count + 7) / 8;
  const std::size_t shift = first % 8;
  if (shift == 0) return bitmap.subspan(first / 8, size);
  const Span from = bitmap.subspan(first / 8, (shift + count + 7) / 8);
  Span shifted = scratch(size);
  for (std::size_t index = 0; index < size; ++index) {
    const std::byte next = index + 1 < from.size() ? from.data()[index + 1] : std::byte{};
    shifted.data()[index] = from.data()[index] >> shift | next << (8 - shift);
  }
  return shifted;
}

template <class Offset>
Span rebased(const Span& offsets, std::int64_t first) {
  Span result = scratch(offsets.size());
  for (std::size_t at = 0; at < offsets.size(); at += sizeof(Offset)) {
    Offset offset = 0;
    std::memcpy(&offset, offsets.data() + at, sizeof offset);
    offset -= static_cast<Offset>(first);
    std::memcpy(result.data() + at, &offset, sizeof offset);
  }
  return result;
}

void keep_rows(Node& node, std::int64_t first, std::int64_t count);

// Cuts the bytes or the child to what the boundaries, already cut themselves, enclose.
void keep_enclosed(Node& node) {
  Span& offsets = node.buffers[1];
  const std::size_t width = node.layout.width;
  const bool is_list = !node.children.empty();
  const std::int64_t limit =
      is_list ? node.children.front().length : static_cast<std::int64_t>(node.buffers[2].size());
  const std::int64_t start = load_offset(offsets.data(), width);
  const std::int64_t end = load_offset(offsets.data() + offsets.size() - width, width);
  if (start < 0 || start > end || end > limit) {
    base::fail("an Arrow array's offsets run from {} to {}, but it has {} values", start, end,
               limit);
  }
  if (start > 0) {
    offsets = width == 4 ? rebased<std::uint32_t>(offsets, start)
                         : rebased<std::uint64_t>(offsets, start);
  }
  if (is_list) {
    keep_rows(node.children.front(), start, end - start);
  } else {
    node.buffers[2] = node.buffers[2].subspan(static_cast<std::size_t>(start),
                                              static_cast<std::size_t>(end - start));
  }
}

void keep_rows(Node& node, std::int64_t first, std::int64_t count) {
  const Layout& layout = node.layout;
  first = count > 0 ? first + node.offset : 0;
  node.null_count = node.null_count_of(count);
  node.length = count;
  node.offset = layout.kind == Layout::Kind::run_end ? first : 0;

  const auto start = static_cast<std::size_t>(first);
  const auto rows = static_cast<std::size_t>(count);
  for (std::size_t index = 0; index < layout.buffer_count(); ++index) {
    Span& buffer = node.buffers[index];
    const std::optional<std::uint64_t> bits = layout.row_bits(index);
    if (!bits || buffer.size() == 0) continue;
    const std::size_t ends = index == 1 && layout.has_boundaries() ? 1 : 0;
    buffer = *bits == 1 ? cut_bitmap(buffer, start, rows)
                        : buffer.subspan(start * (*bits / 8), (rows + ends) * (*bits / 8));
  }
  if (node.null_count == Node::uncounted) node.null_count = count_nulls(node.buffers[0], 0, count);

  if (layout.has_boundaries()) {
    if (count == 0) node.buffers[1] = zero_boundary();
    keep_enclosed(node);
  } else if (const std::optional<std::int64_t> each = layout.child_rows()) {
    for (Node& child : node.children) keep_rows(child, first * *each, count * *each);
  }
}

}  // namespace

void trim(Node& node) { keep_rows(node, 0, node.length); }

}  // namespace headrace::columnar
