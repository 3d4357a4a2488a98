#include "formats/npy/header.hpp"

#include <algorithm>
#include <array>

#include "base/bytes.hpp"
#include "base/failure.hpp"
#include "formats/impostors.hpp"
#include "formats/messages.hpp"
#include "formats/npy/element.hpp"

namespace headrace::npy {
namespace {

using Kind = Literal::Kind;

constexpr std::string_view magic = "\x93NUMPY";
constexpr std::size_t length_offset = magic.size() + 2;
constexpr std::uint64_t max_header_size = MiB;

constexpr std::size_t text_offset(int version) { return length_offset + (version == 1 ? 2 : 4); }

[[noreturn]] void refuse_other_format(std::string_view start) {
  if (start.empty()) base::fail("the file is empty");
  if (const auto what = formats::impostor(start)) base::fail("it is not a .npy file but {}", *what);
  base::fail("it is not a .npy file, as it starts with {}",
             quote(decode_latin1(start.substr(0, 12))));
}

void require_length(std::string_view start, std::uint64_t length) {
  if (start.size() < length) {
    base::fail("the file is truncated: it ends in its header, after {} bytes", start.size());
  }
}

int version_of(std::string_view start) {
  if (start.empty() || !magic.starts_with(start.substr(0, magic.size()))) {
    refuse_other_format(start);
  }
  require_length(start, length_offset);
  const int major = static_cast<unsigned char>(start[magic.size()]);
  const int minor = static_cast<unsigned char>(start[magic.size() + 1]);
  if (major < 1 || major > 3 || minor != 0) {
    base::fail("it has version {}.{} of the format, and not 1.0, 2.0 or 3.0", major, minor);
  }
  return major;
}

void require_within_limit(std::uint64_t size) {
  if (size > max_header_size) {
    base::fail("its header has {} bytes, and the most is {}", size, max_header_size);
  }
}

Literal parse_text(std::string_view text, int version) {
  try {
    return parse_literal(version == 3 ? decode_utf8(text) : decode_latin1(text));
  } catch (const InvalidArgument& error) {
    base::fail("its header is malformed: {}", error.what());
  }
}

std::array<const Literal*, 3> entries_of(const Literal& header) {
  constexpr std::array<std::u32string_view, 3> keys = {U"descr", U"fortran_order", U"shape"};
  if (header.kind != Kind::dict) base::fail("its header is not a dictionary");
  std::array<const Literal*, 3> values = {};
  for (std::size_t item = 0; item < header.items.size(); item += 2) {
    const std::u32string_view key = header.items[item].text;
    const auto index = static_cast<std::size_t>(std::ranges::find(keys, key) - keys.begin());
    if (index == keys.size()) {
      base::fail("its header has the unknown key {}", quote(key.substr(0, 64)));
    }
    if (values[index] != nullptr) base::fail("its header has {} twice", quote(key));
    values[index] = &header.items[item + 1];
  }
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (values[index] == nullptr) base::fail("its header lacks {}", quote(keys[index]));
  }
  return values;
}

std::string framed(std::string text, int version) {
  constexpr std::size_t alignment = 64;
  text.append(alignment - (text_offset(version) + text.size() + 1) % alignment, ' ');
  text += '\n';
  require_within_limit(text.size());
  std::string header(magic);
  header += {static_cast<char>(version), '\0'};
  for (std::size_t rest = text.size(); header.size() < text_offset(version); rest >>= 8U) {
    header += static_cast<char>(rest & 0xffU);
  }
  return header + text;
}

}  // namespace

std::uint64_t data_offset(std::string_view start) {
  const std::size_t text = text_offset(version_of(start));
  require_length(start, text);
  std::uint64_t size = 0;
  for (std::size_t index = text; index > length_offset; --index) {
    size = size << 8U | static_cast<unsigned char>(start[index - 1]);
  }
  require_within_limit(size);
  return text + size;
}

Info parse_header(std::string_view start) {
  Info info = {.version = version_of(start), .offset = data_offset(start)};
  require_length(start, info.offset);
  const Literal header =
      parse_text(start.substr(0, info.offset).substr(text_offset(info.version)), info.version);
  const auto [descr, fortran_order, shape] = entries_of(header);
  if (fortran_order->kind != Kind::boolean) base::fail("its 'fortran_order' is not True or False");

  Element element = Element::parse(*descr);
  info.shape = parse_shape(*shape);
  info.dtype = element.dtype;
  info.descr = std::move(element.descr);
  info.native_descr = std::move(element.native_descr);
  info.itemsize = element.size;
  info.fortran_order = fortran_order->number != 0;
  info.nbytes = bytes_in(info.shape, element.size);
  return info;
}

std::string make_header(std::string_view descr, const Shape& shape, bool fortran_order) {
  std::string text = base::format("{{'descr': {}, 'fortran_order': {}, 'shape': {}, }}", descr,
                                  fortran_order ? "True" : "False", formats::describe(shape));
  if (!shape.empty()) {
    // Room for tools that append to the array and rewrite its length in place.
    constexpr std::size_t most_digits = 21;
    const std::int64_t growing = fortran_order ? shape.back() : shape.front();
    text.append(most_digits - std::to_string(growing).size(), ' ');
  }
  std::string latin1;
  for (const char32_t character : decode_utf8(text)) {
    if (character > 0xff) return framed(text, 3);
    latin1 += static_cast<char>(character);
  }
  std::string header = framed(latin1, 1);
  return header.size() - text_offset(1) <= 0xffff ? header : framed(latin1, 2);
}

}  // namespace headrace::npy
