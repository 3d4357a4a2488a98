#include "formats/arrow/message.hpp"

#include <algorithm>

namespace headrace::columnar {
namespace {

// From Arrow's Message.fbs and Schema.fbs.
namespace slot {
constexpr std::size_t message_version = 0;
constexpr std::size_t message_kind = 1;
constexpr std::size_t message_header = 2;
constexpr std::size_t message_body_size = 3;
constexpr std::size_t message_custom_metadata = 4;
constexpr std::size_t batch_nodes = 1;
constexpr std::size_t batch_buffers = 2;
constexpr std::size_t batch_compression = 3;
constexpr std::size_t batch_view_buffer_counts = 4;
constexpr std::size_t dictionary_id = 0;
constexpr std::size_t dictionary_batch = 1;
constexpr std::size_t dictionary_is_delta = 2;
constexpr std::size_t schema_endianness = 0;
constexpr std::size_t schema_fields = 1;
constexpr std::size_t field_dictionary = 4;
constexpr std::size_t field_children = 5;
}  // namespace slot

constexpr std::int16_t version_5 = 4;
/// A node is a count of rows and one of nulls, and a buffer is an offset and a size.
constexpr std::size_t pair_size = 16;
/// Reading a gap of this size costs less than another request.
constexpr std::uint64_t bridged_gap = KiB;

std::uint64_t prefix_size(std::string_view start) {
  return start.starts_with("\xff\xff\xff\xff") ? 8 : 4;
}

bool is_before_version_5(const FlatTable& message) {
  return message.number<std::int16_t>(slot::message_version) < version_5;
}

/// Pairs a message's nodes and buffers with the fields, both of which are in depth-first order.
class BodyWalk {
 public:
  BodyWalk(const FlatTable& message, const FlatTable& batch, std::uint64_t body_size)
      : nodes_(batch.elements(slot::batch_nodes, pair_size)),
        buffers_(batch.elements(slot::batch_buffers, pair_size)),
        view_counts_(batch.elements(slot::batch_view_buffer_counts, sizeof(std::uint64_t))),
        old_layout_(is_before_version_5(message)),
        body_size_(body_size) {}

  void visit(const Field& field, Need need) {
    const Layout& layout = field.layout;
    const auto rows = take<std::uint64_t>(nodes_);
    const bool uncounted = take<std::int64_t>(nodes_) < 0;
    // Unions and runs once had a bitmap too.
    if (old_layout_ && !layout.has_validity() && layout.kind != Layout::Kind::null) take_buffer();
    const std::uint64_t extra =
        layout.kind == Layout::Kind::binary_view ? take<std::uint64_t>(view_counts_) : 0;
    if (extra > buffers_.size()) base::fail("a message has too few buffers for its schema");
    for (std::uint64_t index = 0; index < layout.buffer_count() + extra; ++index) {
      const ByteRange buffer = take_buffer();
      if (need == Need::nothing) continue;
      if (need == Need::all || (index == 0 && uncounted)) {
        ranges_.push_back(buffer);
      } else if (index == 1 && layout.has_boundaries()) {
        ranges_.push_back(part(buffer, 0, layout.width));
        ranges_.push_back(part(buffer, rows * layout.width, layout.width));
      }
    }
    for (const Field& child : field.children) {
      const bool run_ends = layout.kind == Layout::Kind::run_end && &child == field.children.data();
      visit(child, run_ends && need == Need::ends ? Need::all : need);
    }
  }

  /// If buffers are left over, Arrow may pair them in another way, and so gets them all.
  std::vector<ByteRange> finish() && {
    return buffers_.empty() ? std::move(ranges_) : std::vector<ByteRange>{{0, body_size_}};
  }

 private:
  template <class Number>
  static Number take(std::string_view& numbers) {
    if (numbers.empty()) base::fail("a message has too few arrays or buffers for its schema");
    const auto number = load_number<Number>(numbers, 0);
    numbers.remove_prefix(sizeof number);
    return number;
  }

  // What does not fit is for Arrow to refuse.
  static ByteRange part(const ByteRange& whole, std::uint64_t offset, std::uint64_t size) {
    const std::uint64_t start = whole.start + std::min(offset, whole.end - whole.start);
    return {start, start + std::min(size, whole.end - start)};
  }

  ByteRange take_buffer() {
    const auto offset = take<std::uint64_t>(buffers_);
    return part({0, body_size_}, offset, take<std::uint64_t>(buffers_));
  }

  std::string_view nodes_;
  std::string_view buffers_;
  std::string_view view_counts_;
  bool old_layout_;
  std::uint64_t body_size_;
  std::vector<ByteRange> ranges_;
};

void find_dictionaries(const FlatTable& declared, const Field& field,
                       std::vector<DictionaryField>& found) {
  const Field& values = field.dictionary.empty() ? field : field.dictionary.front();
  if (!field.dictionary.empty()) {
    const FlatTable encoding = declared.table(slot::field_dictionary);
    found.push_back({encoding.number<std::int64_t>(slot::dictionary_id), &values});
  }
  if (values.children.empty()) return;
  const std::vector<FlatTable> children = declared.tables(slot::field_children);
  if (children.size() < values.children.size()) base::fail("its schema is damaged");
  for (std::size_t index = 0; index < values.children.size(); ++index) {
    find_dictionaries(children[index], values.children[index], found);
  }
}

}  // namespace

std::uint64_t Message::metadata_size(std::string_view start) {
  const std::uint64_t prefix = prefix_size(start);
  if (start.size() < prefix) base::fail("it ends inside the length of a message");
  const auto length = load_number<std::int32_t>(start, prefix - sizeof(std::int32_t));
  if (length < 0) base::fail("a message has the negative length {}", length);
  return length == 0 ? 0 : prefix + static_cast<std::uint64_t>(length);
}

Message::Message(std::uint64_t offset, std::string metadata)
    : offset_(offset), metadata_(std::move(metadata)) {
  const FlatTable message = root();
  kind_ = static_cast<Kind>(message.number<std::uint8_t>(slot::message_kind));
  body_size_ = message.number<std::uint64_t>(slot::message_body_size);
  if (kind_ < Kind::schema || kind_ > Kind::batch) {
    base::fail("the message at byte {} is no schema, dictionary or record batch", offset);
  }
  if (body_size_ > base::max_file_size) {
    base::fail("the message at byte {} has a body of negative size", offset);
  }
}

FlatTable Message::root() const {
  const std::string_view bytes = metadata_;
  return FlatTable::root(bytes.substr(std::min(prefix_size(bytes), bytes.size())));
}

FlatTable Message::header() const { return root().table(slot::message_header); }

FlatTable Message::arrays() const {
  return kind_ == Kind::dictionary ? header().table(slot::dictionary_batch) : header();
}

bool Message::is_compressed() const {
  // Arrow 0.17 named the codec among a message's custom metadata.
  return arrays().has(slot::batch_compression) ||
         (is_before_version_5(root()) && root().has(slot::message_custom_metadata));
}

std::size_t Message::array_count() const {
  return arrays().elements(slot::batch_nodes, pair_size).size() / pair_size;
}

std::int64_t Message::dictionary_id() const {
  return header().number<std::int64_t>(slot::dictionary_id);
}

bool Message::is_delta() const {
  return header().number<std::uint8_t>(slot::dictionary_is_delta) != 0;
}

std::int64_t Message::dictionary_rows() const {
  return load_number<std::int64_t>(arrays().elements(slot::batch_nodes, pair_size), 0);
}

std::vector<ByteRange> Message::ranges_for(std::span<const ColumnNeed> columns) const {
  BodyWalk body(root(), arrays(), body_size_);
  for (const auto& [field, need] : columns) body.visit(*field, need);
  std::vector<ByteRange> wanted = std::move(body).finish();
  std::ranges::sort(wanted, {}, &ByteRange::start);
  std::vector<ByteRange> joined;
  for (const ByteRange& in_body : wanted) {
    if (in_body.start == in_body.end) continue;
    const ByteRange range = {metadata_.size() + in_body.start, metadata_.size() + in_body.end};
    if (joined.empty() || range.start > joined.back().end + bridged_gap) joined.push_back(range);
    joined.back().end = std::max(joined.back().end, range.end);
  }
  return joined;
}

std::string Message::emptied() const {
  std::string result = metadata_;
  for (const std::size_t list : {slot::batch_nodes, slot::batch_buffers}) {
    const std::string_view pairs = arrays().elements(list, pair_size);
    std::fill_n(result.begin() + (pairs.data() - metadata_.data()), pairs.size(), '\0');
  }
  return result;
}

bool is_big_endian(const FlatTable& schema) {
  return schema.number<std::int16_t>(slot::schema_endianness) != 0;
}

std::vector<DictionaryField> dictionaries_of(const FlatTable& schema, const Field& root,
                                             std::span<const int> columns) {
  const std::vector<FlatTable> declared = schema.tables(slot::schema_fields);
  if (declared.size() != root.children.size()) base::fail("its schema is damaged");
  std::vector<DictionaryField> found;
  for (const int column : columns) {
    const auto index = static_cast<std::size_t>(column);
    find_dictionaries(declared[index], root.children[index], found);
  }
  return found;
}

}  // namespace headrace::columnar
