#include "formats/arrow/outline.hpp"

#include <algorithm>

namespace headrace::columnar {
namespace {

// From Arrow's File.fbs. A block is an offset, a size of the metadata, and one of the body.
constexpr std::size_t footer_schema = 1;
constexpr std::size_t footer_dictionaries = 2;
constexpr std::size_t footer_batches = 3;
constexpr std::size_t block_size = 24;

constexpr std::string_view closing_magic = "ARROW1";
constexpr std::uint64_t trailer_size = sizeof(std::int32_t) + closing_magic.size();

/// Serves the ascending reads that follow a stream from message to message.
class StreamWindow {
 public:
  explicit StreamWindow(const IpcSource& source) : source_(source), bytes_(source.head()) {}

  /// Fewer bytes only at the end of the stream.
  std::string_view at(std::uint64_t offset, std::uint64_t size) {
    const std::uint64_t left = source_.size() - offset;
    size = std::min(size, left);
    if (offset + size > start_ + bytes_.size()) {
      bytes_ = source_.read(offset, std::min(std::max(size, ahead_), left));
      start_ = offset;
    }
    return std::string_view(bytes_).substr(offset - start_, size);
  }

  /// The next message is likely to resemble this one.
  void expect_another(const Message& message) {
    // Messages of a few pages have no column that the disk could skip, and a fast link moves some
    // megabytes in the time of a round trip.
    const bool by_request = source_.reads_by_request();
    const std::uint64_t small_message = by_request ? 4 * MiB : 16 * KiB;
    const std::uint64_t many_messages = by_request ? 16 * MiB : 256 * KiB;
    small_ones_ = message.size() < small_message ? small_ones_ + message.size() : 0;
    ahead_ =
        std::max<std::uint64_t>(message.metadata().size(), std::min(small_ones_, many_messages));
  }

 private:
  const IpcSource& source_;
  std::string bytes_;
  std::uint64_t start_ = 0;
  std::uint64_t ahead_ = 0;
  std::uint64_t small_ones_ = 0;  // The bytes of those that came last, without a break.
};

void require_inside(std::uint64_t offset, std::uint64_t size, std::uint64_t end) {
  if (base::fits(offset, size, end)) return;
  base::fail("the message at byte {} needs {} bytes, but the data ends at byte {}", offset, size,
             end);
}

Outline outline_of_stream(const IpcSource& source) {
  Outline outline;
  StreamWindow window(source);
  for (std::uint64_t offset = 0; offset < source.size();) {
    const std::uint64_t size = Message::metadata_size(window.at(offset, Message::longest_prefix));
    if (size == 0) break;
    require_inside(offset, size, source.size());
    Message message(offset, std::string(window.at(offset, size)));
    require_inside(offset, message.size(), source.size());
    const bool is_first = offset == 0;
    if (is_first != (message.kind() == Message::Kind::schema)) {
      base::fail("the message at byte {} is {} schema", offset, is_first ? "no" : "a second");
    }
    window.expect_another(message);
    offset += message.size();
    if (is_first) {
      outline.schema_message = std::move(message);
    } else {
      outline.messages.push_back(std::move(message));
    }
  }
  return outline;
}

std::string read_footer(const IpcSource& source) {
  const std::uint64_t before = source.size() - std::min(source.size(), trailer_size);
  const std::string trailer = source.read(before, source.size() - before);
  if (before == 0 || !trailer.ends_with(closing_magic)) {
    base::fail("it has no footer, so it was cut short or never closed");
  }
  const std::uint64_t size = load_number<std::uint32_t>(trailer, 0);
  if (size > before) base::fail("its footer cannot have {} bytes", size);
  return source.read(before - size, size) + trailer;
}

void require_apart(std::vector<ByteRange> messages) {
  std::ranges::sort(messages, {}, &ByteRange::start);
  for (std::size_t index = 1; index < messages.size(); ++index) {
    if (messages[index].start >= messages[index - 1].end) continue;
    base::fail("the messages at bytes {} and {} overlap", messages[index - 1].start,
               messages[index].start);
  }
}

Outline outline_of_file(const IpcSource& source) {
  Outline outline;
  outline.footer = read_footer(source);
  const std::uint64_t end = source.size() - outline.footer.size();
  const FlatTable footer = FlatTable::root(outline.footer);
  const std::string_view dictionaries = footer.elements(footer_dictionaries, block_size);
  std::string blocks(dictionaries);
  blocks += footer.elements(footer_batches, block_size);

  std::vector<std::uint64_t> offsets;
  std::vector<std::uint64_t> sizes;
  std::vector<std::uint64_t> places;
  std::vector<ByteRange> taken;
  std::uint64_t total = 0;
  for (std::size_t at = 0; at < blocks.size(); at += block_size) {
    offsets.push_back(load_number<std::uint64_t>(blocks, at));
    sizes.push_back(load_number<std::uint32_t>(blocks, at + sizeof(std::uint64_t)));
    require_inside(offsets.back(), sizes.back(), end);
    taken.push_back({offsets.back(), offsets.back() + sizes.back()});
    places.push_back(std::exchange(total, total + sizes.back()));
  }
  require_apart(taken);  // Before the sizes, which could otherwise be any, go into an allocation.
  std::string metadata(total, '\0');
  source.read(metadata, {offsets, sizes, places});

  for (std::size_t index = 0; index < offsets.size(); ++index) {
    const Message& message =
        outline.messages.emplace_back(offsets[index], metadata.substr(places[index], sizes[index]));
    require_inside(message.offset(), message.size(), end);
    taken[index].end = message.offset() + message.size();
    const bool is_dictionary = index < dictionaries.size() / block_size;
    if (message.kind() != (is_dictionary ? Message::Kind::dictionary : Message::Kind::batch)) {
      base::fail("the message at byte {} is not of the kind that the footer says", offsets[index]);
    }
  }
  require_apart(std::move(taken));
  return outline;
}

}  // namespace

Outline Outline::read(const IpcSource& source) {
  return source.is_stream() ? outline_of_stream(source) : outline_of_file(source);
}

std::optional<FlatTable> Outline::schema() const {
  if (!footer.empty()) return FlatTable::root(footer).table(footer_schema);
  return schema_message ? std::optional(schema_message->header()) : std::nullopt;
}

}  // namespace headrace::columnar
