#include <algorithm>

#include "base/failure.hpp"
#include "formats/arrow/hollow.hpp"
#include "formats/arrow/import.hpp"
#include "formats/arrow/relocation.hpp"
#include "formats/arrow/validator.hpp"
#include "headrace/arrow_ipc.hpp"
#include "headrace/copy.hpp"

namespace headrace::arrow_ipc {
namespace {

using columnar::Dictionaries;
using columnar::Node;
using columnar::position_in;
using columnar::Window;

constexpr std::size_t message_alignment = 8;

Node parse(const Window& message, const Schema& schema, const DecodeMessage& decode) {
  columnar::Owned<ArrowArray> array;
  decode(message.seen, &array.value);
  return columnar::Import(schema, &array.value, message).finish();
}

// A message starts with the length of its metadata, behind a marker that old writers leave out.
void fetch_metadata(const Window& message) {
  const auto fetch = [&](std::size_t size) {
    size = std::min(size, message.real.size());
    copy(message.seen.subspan(0, size), message.real.subspan(0, size));
  };
  constexpr std::size_t word = 4;
  fetch(2 * word);
  const std::size_t marker = columnar::load_offset(message.seen.data(), word) == -1 ? word : 0;
  const std::int64_t length = columnar::load_offset(message.seen.data() + marker, word);
  if (length > 0) fetch(marker + word + static_cast<std::size_t>(length));
}

// Arrow's validation compares the first and last offset of each array with what they point into.
bool fetch_boundaries(const Window& message, const Node& root) {
  std::vector<std::pair<std::size_t, std::size_t>> ranges;
  columnar::walk(root, Dictionaries::skip, [&](const Node& node) {
    if (!node.layout.has_boundaries()) return;
    const Span& offsets = node.buffers[1];
    if (const auto start = position_in(message.real, offsets.data())) {
      ranges.emplace_back(*start, *start + node.layout.width);
      ranges.emplace_back(*start + offsets.size() - node.layout.width, *start + offsets.size());
    }
  });
  // Arrays may share bytes, and copies must not.
  std::sort(ranges.begin(), ranges.end());
  std::vector<Copy> copies;
  std::size_t reached = 0;
  for (auto [start, end] : ranges) {
    start = std::max(start, reached);
    if (start >= end) continue;
    copies.push_back(
        {message.seen.subspan(start, end - start), message.real.subspan(start, end - start)});
    reached = end;
  }
  if (!copies.empty()) copy(copies);
  return !copies.empty();
}

/// None if Arrow needs the body, to decompress it or to validate run ends, or refuses the message.
std::optional<Node> parse_without_body(const Window& message, const Schema& schema,
                                       const DecodeMessage& decode) {
  fetch_metadata(message);
  try {
    Node root = parse(message, schema, decode);
    if (!columnar::is_within(root, Dictionaries::skip, message.real)) return std::nullopt;
    if (fetch_boundaries(message, root)) {
      columnar::Owned<ArrowArray> validated;
      decode(message.seen, &validated.value);
    }
    return root;
  } catch (const InvalidArgument&) {
    return std::nullopt;
  }
}

Node parse_anywhere(const Span& source, const Schema& schema, const DecodeMessage& decode) {
  if (source.size() == 0) base::fail("it is empty");
  if (columnar::on_host(source.kind())) return parse({source, source}, schema, decode);
  const Window message = {columnar::make_hollow(source.size()), source};
  if (auto root = parse_without_body(message, schema, decode)) return std::move(*root);
  copy(message.seen, message.real);
  return parse(message, schema, decode);
}

}  // namespace

RecordBatch read_record_batch(const Buffer& source, const Schema& schema,
                              const DecodeMessage& decode, Allocator* allocator) {
  const Span& bytes = source.span();
  Node root;
  try {
    root = parse_anywhere(bytes, schema, decode);
    if (columnar::on_host(bytes.kind())) columnar::validate(schema, {&root, 1});
  } catch (const InvalidArgument& error) {
    base::fail("cannot read a record batch from {} bytes on {}: {}", bytes.size(),
               to_string(source.device()), error.what());
  }
  columnar::Relocation relocation;
  relocation.add(root, [&](const Span& buffer) {
    return position_in(bytes, buffer.data()) &&
           base::address_of(buffer.data()) % message_alignment == 0;
  });
  const Place place = relocation.run({source.device(), allocator});
  return columnar::Access::batch(schema, std::move(root), place);
}

}  // namespace headrace::arrow_ipc
