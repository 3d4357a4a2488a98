#include "formats/safetensors/header.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <optional>

#include "base/bytes.hpp"
#include "formats/impostors.hpp"
#include "formats/safetensors/json.hpp"

namespace headrace::safetensors {
namespace {

static_assert(std::endian::native == std::endian::little, "the format's data is little-endian");

using Kind = JsonValue::Kind;
using Pair = std::pair<std::string_view, std::string_view>;

constexpr std::size_t length_bytes = 8;
constexpr std::string_view metadata_key = "__metadata__";

// The format's names, and ours.
constexpr auto dtypes = std::to_array<Pair>({
    {"BOOL", "bool"},
    {"U8", "uint8"},
    {"I8", "int8"},
    {"U16", "uint16"},
    {"I16", "int16"},
    {"U32", "uint32"},
    {"I32", "int32"},
    {"U64", "uint64"},
    {"I64", "int64"},
    {"F16", "float16"},
    {"BF16", "bfloat16"},
    {"F32", "float32"},
    {"F64", "float64"},
    {"C64", "complex64"},
    {"F8_E5M2", "float8_e5m2"},
    {"F8_E4M3", "float8_e4m3fn"},
    {"F8_E8M0", "float8_e8m0fnu"},
    {"F8_E4M3FNUZ", "float8_e4m3fnuz"},
    {"F8_E5M2FNUZ", "float8_e5m2fnuz"},
    {"F6_E2M3", "float6_e2m3fn"},
    {"F6_E3M2", "float6_e3m2fn"},
    {"F4", "float4_e2m1fn"},
});

/// A tensor's fields, as far as they have been seen.
struct Entry {
  std::string name;
  std::optional<std::string> dtype = {};
  std::optional<Shape> shape = {};
  std::optional<std::vector<std::uint64_t>> range = {};

  [[noreturn]] void refuse(std::string_view problem) const {
    base::fail("tensor {} {}", quote(name), problem);
  }

  void take_dtype(const JsonValue& value) {
    if (value.kind != Kind::string) refuse("has a dtype that is not a string");
    dtype = value.text;
  }

  void take_shape(bool is_element, const JsonValue& value) {
    if (value.kind != (is_element ? Kind::count : Kind::array) ||
        value.count > base::max_file_size) {
      refuse("has a shape that is not a list of integers from 0 to 2^63 - 1");
    }
    if (!shape) shape.emplace();
    if (is_element) shape->push_back(static_cast<std::int64_t>(value.count));
    if (shape->size() > max_rank) refuse(base::format("has more than {} dimensions", max_rank));
  }

  void take_range(bool is_element, const JsonValue& value) {
    if (!range) range.emplace();
    if (value.kind != (is_element ? Kind::count : Kind::array) || range->size() == 2) {
      refuse("has data_offsets that are not two integers from 0 on");
    }
    if (is_element) range->push_back(value.count);
  }

  void require_size(DType type, std::uint64_t begin, std::uint64_t end,
                    const Shape& extents) const {
    std::uint64_t bits = type.bits();
    // Also for an empty tensor, whose strides must not overflow either.
    for (const std::int64_t extent : extents) {
      if (extent != 0 && __builtin_mul_overflow(bits, extent, &bits)) {
        refuse("has a shape whose size overflows");
      }
    }
    if (std::ranges::find(extents, 0) != extents.end()) bits = 0;
    if (bits % 8 != 0) refuse(base::format("of {} does not fill whole bytes", type.name()));
    if (end - begin != bits / 8) {
      refuse(base::format("of {} and shape {} needs {} bytes, but its data_offsets are [{}, {}]",
                          type.name(), formats::describe(extents), bits / 8, begin, end));
    }
  }

  /// With its offset from the start of the data.
  TensorInfo finish() && {
    if (!dtype) refuse("has no dtype");
    if (!shape) refuse("has no shape");
    if (!range || range->size() != 2) refuse("has no pair of data_offsets");
    const std::uint64_t begin = range->front();
    const std::uint64_t end = range->back();
    if (end < begin) refuse("has data_offsets that end before they begin");
    DType type;
    if (const auto* known = std::ranges::find(dtypes, *dtype, &Pair::first);
        known != dtypes.end()) {
      type = DType::parse(known->second);
      require_size(type, begin, end, *shape);
      dtype.reset();
    }
    return {std::move(name), type, *std::move(shape), 0, begin, end - begin, std::move(dtype)};
  }
};

void take_metadata(JsonPath path, const JsonValue& value, Metadata& metadata) {
  if (path.size() == 1) {
    if (value.kind == Kind::object || value.kind == Kind::null) return;
    base::fail("{} is not an object", metadata_key);
  }
  if (value.kind != Kind::string) {
    base::fail("{} holds only strings, but the value of {} is {}", metadata_key, quote(path[1]),
               value.what());
  }
  metadata.emplace(path[1], value.text);
}

/// Sorts the tensors, which must cover the data exactly, and counts offsets from the file's start.
void lay_out(std::vector<TensorInfo>& tensors, std::uint64_t start, std::uint64_t file_size) {
  std::ranges::stable_sort(tensors, {}, [](const TensorInfo& tensor) {
    return std::pair(tensor.offset, tensor.nbytes);
  });
  const std::uint64_t present = file_size - start;
  std::uint64_t end = 0;
  std::string_view last;
  std::optional<std::string_view> cut;
  for (TensorInfo& tensor : tensors) {
    if (tensor.offset < end) {
      base::fail("tensors {} and {} overlap", quote(last), quote(tensor.name));
    }
    if (tensor.offset > end) {
      base::fail("there is a hole of {} bytes before tensor {}", tensor.offset - end,
                 quote(tensor.name));
    }
    end += tensor.nbytes;
    if (end > present && !cut) cut = tensor.name;
    last = tensor.name;
    tensor.offset += start;
  }
  if (cut) {
    base::fail("the file is truncated at tensor {}: it has {} bytes of data, and needs {}",
               quote(*cut), present, end);
  }
  if (end < present) base::fail("{} trailing bytes belong to no tensor", present - end);
}

std::string encode_entry(const TensorInfo& tensor, std::uint64_t offset) {
  if (tensor.name == metadata_key) base::fail("the format reserves the name {}", metadata_key);
  const auto* dtype = std::ranges::find(dtypes, tensor.dtype.name(), &Pair::second);
  if (dtype == dtypes.end()) {
    base::fail("tensor {} is of {}, a dtype that the format lacks", quote(tensor.name),
               tensor.dtype.name());
  }
  if (tensor.shape.size() > max_rank) {
    base::fail("tensor {} has more than {} dimensions", quote(tensor.name), max_rank);
  }
  std::string shape;
  for (const std::int64_t extent : tensor.shape) {
    shape.append(shape.empty() ? "" : ",").append(std::to_string(extent));
  }
  return base::format(R"({}:{{"dtype":"{}","shape":[{}],"data_offsets":[{},{}]}})",
                      to_json(tensor.name), dtype->first, shape, offset, offset + tensor.nbytes);
}

void check_length(std::uint64_t length) {
  if (length > max_json_bytes) {
    base::fail("a header of {} bytes is too large: the limit is {}", length, max_json_bytes);
  }
}

std::string_view without_leading_space(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

void refuse_other_format(std::string_view start) {
  if (const auto what = formats::impostor(start)) {
    base::fail("it is not a safetensors file but {}{}", *what,
               what == formats::json_text ? "; the name of an index must end in .json" : "");
  }
  // Such as the body of a server's refusal, which a download saved in place of the file.
  const std::string_view line = start.substr(0, std::min<std::size_t>(start.find('\n'), 80));
  if (line.size() >= length_bytes &&
      std::ranges::all_of(line, [](char letter) { return letter >= ' ' && letter <= '~'; })) {
    base::fail("it is not a safetensors file but text that begins {}", quote(line));
  }
}

}  // namespace

std::uint64_t data_offset(std::string_view start, std::uint64_t file_size) {
  if (start.size() < length_bytes) {
    base::fail("the file is {}: it has {} bytes, too few for a header",
               file_size == 0 ? "empty" : "truncated", file_size);
  }
  std::uint64_t length = 0;
  std::memcpy(&length, start.data(), length_bytes);
  // A likely length before a brace spells a signature only by chance.
  const std::string_view text = without_leading_space(start.substr(length_bytes));
  if (length >= 4 * GiB || (!text.empty() && !text.starts_with('{'))) refuse_other_format(start);
  check_length(length);
  if (!base::fits(length_bytes, length, file_size)) {
    base::fail("the file is truncated: its header needs {} bytes, and it has {} in all", length,
               file_size);
  }
  return length_bytes + length;
}

Header parse_header(std::string_view start, std::uint64_t file_size) {
  const std::uint64_t data = data_offset(start, file_size);
  const std::string_view text = start.substr(length_bytes, data - length_bytes);
  if (!without_leading_space(text).starts_with('{')) {
    base::fail("the header is not a JSON object");
  }

  Header header;
  std::optional<Entry> entry;
  walk_json(text, "the header", [&](JsonPath path, const JsonValue& value) {
    if (path[0] == metadata_key) {
      header.has_metadata |= value.kind == Kind::object;
      return take_metadata(path, value, header.metadata);
    }
    if (path.size() == 1) {
      if (entry) header.tensors.push_back(std::move(*entry).finish());
      entry = {path[0]};
      if (value.kind != Kind::object) entry->refuse("is not described by an object");
    } else if (entry) {
      // Other fields are skipped, as the reference library skips them.
      if (path[1] == "dtype") entry->take_dtype(value);
      if (path[1] == "shape") entry->take_shape(path.size() > 2, value);
      if (path[1] == "data_offsets") entry->take_range(path.size() > 2, value);
    }
  });
  if (entry) header.tensors.push_back(std::move(*entry).finish());
  lay_out(header.tensors, data, file_size);
  return header;
}

std::string encode_header(const std::vector<const TensorInfo*>& tensors, const Metadata& metadata) {
  std::string members;
  for (const auto& [key, value] : metadata) {
    members += base::format("{}{}:{}", members.empty() ? "" : ",", to_json(key), to_json(value));
  }
  if (!metadata.empty()) members = base::format("{}:{{{}}}", to_json(metadata_key), members);
  std::uint64_t offset = 0;
  for (const TensorInfo* tensor : tensors) {
    members.append(members.empty() ? "" : ",").append(encode_entry(*tensor, offset));
    offset += tensor->nbytes;
  }

  std::string header = std::string(length_bytes, '\0') + "{" + members + "}";
  // Data that begins with a disk's block can be moved in and out directly.
  header.resize(base::align_up(header.size(), offset >= MiB ? 4 * KiB : length_bytes), ' ');
  const std::uint64_t length = header.size() - length_bytes;
  check_length(length);
  std::memcpy(header.data(), &length, length_bytes);
  return header;
}

}  // namespace headrace::safetensors
