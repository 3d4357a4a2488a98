#include "formats/arrow/layout.hpp"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/failure.hpp"

namespace headrace::columnar {
namespace {

using Kind = Layout::Kind;

struct Entry {
  std::string_view format;  // One that ends in a colon is followed by parameters.
  Kind kind;
  std::string_view dtype = {};
  std::uint32_t width = 0;  // Without a dtype.
};

constexpr auto entries = std::to_array<Entry>({
    {"n", Kind::null},
    {"b", Kind::boolean},
    {"c", Kind::fixed, "int8"},
    {"C", Kind::fixed, "uint8"},
    {"s", Kind::fixed, "int16"},
    {"S", Kind::fixed, "uint16"},
    {"i", Kind::fixed, "int32"},
    {"I", Kind::fixed, "uint32"},
    {"l", Kind::fixed, "int64"},
    {"L", Kind::fixed, "uint64"},
    {"e", Kind::fixed, "float16"},
    {"f", Kind::fixed, "float32"},
    {"g", Kind::fixed, "float64"},
    {"z", Kind::binary, "int32"},
    {"u", Kind::binary, "int32"},
    {"Z", Kind::binary, "int64"},
    {"U", Kind::binary, "int64"},
    {"vz", Kind::binary_view, {}, 16},
    {"vu", Kind::binary_view, {}, 16},
    {"tdD", Kind::fixed, "int32"},
    {"tdm", Kind::fixed, "int64"},
    {"tts", Kind::fixed, "int32"},
    {"ttm", Kind::fixed, "int32"},
    {"ttu", Kind::fixed, "int64"},
    {"ttn", Kind::fixed, "int64"},
    {"tss:", Kind::fixed, "int64"},
    {"tsm:", Kind::fixed, "int64"},
    {"tsu:", Kind::fixed, "int64"},
    {"tsn:", Kind::fixed, "int64"},
    {"tDs", Kind::fixed, "int64"},
    {"tDm", Kind::fixed, "int64"},
    {"tDu", Kind::fixed, "int64"},
    {"tDn", Kind::fixed, "int64"},
    {"tiM", Kind::fixed, "int32"},
    {"tiD", Kind::fixed, {}, 8},
    {"tin", Kind::fixed, {}, 16},
    {"+l", Kind::list, "int32"},
    {"+m", Kind::list, "int32"},
    {"+L", Kind::list, "int64"},
    {"+vl", Kind::list_view, "int32"},
    {"+vL", Kind::list_view, "int64"},
    {"+s", Kind::structure},
    {"+us:", Kind::sparse_union},
    {"+ud:", Kind::dense_union, "int32"},
    {"+r", Kind::run_end},
});

[[noreturn]] void refuse_format(std::string_view format) {
  base::fail("'{}' is not the format string of an Arrow type", format);
}

Layout typed(Kind kind, std::string_view name) {
  const DType dtype = DType::parse(name);
  return {kind, dtype.bits() / 8, dtype};
}

std::uint32_t number_after(std::string_view format, char separator) {
  const char* end = format.data() + format.size();
  std::int32_t number = -1;
  const auto [stop, error] =
      std::from_chars(format.data() + format.rfind(separator) + 1, end, number);
  if (error != std::errc() || stop != end || number < 0) refuse_format(format);
  return static_cast<std::uint32_t>(number);
}

// "d:PRECISION,SCALE[,BITS]"
Layout decimal(std::string_view format) {
  const auto commas = std::count(format.begin(), format.end(), ',');
  if (commas != 1 && commas != 2) refuse_format(format);
  const std::uint32_t bits = commas == 1 ? 128 : number_after(format, ',');
  if (bits == 32 || bits == 64) return typed(Kind::fixed, bits == 32 ? "int32" : "int64");
  if (bits != 128 && bits != 256) refuse_format(format);
  return {Kind::fixed, bits / 8};
}

}  // namespace

Layout Layout::parse(std::string_view format) {
  if (format.starts_with("d:")) return decimal(format);
  if (format.starts_with("w:")) return {Kind::fixed, number_after(format, ':')};
  if (format.starts_with("+w:")) return {Kind::fixed_list, number_after(format, ':')};
  for (const Entry& entry : entries) {
    if (entry.format.ends_with(':') ? format.starts_with(entry.format) : format == entry.format) {
      return entry.dtype.empty() ? Layout{entry.kind, entry.width} : typed(entry.kind, entry.dtype);
    }
  }
  refuse_format(format);
}

std::size_t Layout::buffer_count() const noexcept {
  switch (kind) {
    case Kind::null:
    case Kind::run_end:
      return 0;
    case Kind::fixed_list:
    case Kind::structure:
    case Kind::sparse_union:
      return 1;
    case Kind::binary:
    case Kind::list_view:
      return 3;
    default:
      return 2;
  }
}

std::optional<std::size_t> Layout::child_count() const noexcept {
  switch (kind) {
    case Kind::structure:
    case Kind::sparse_union:
    case Kind::dense_union:
      return std::nullopt;
    case Kind::list:
    case Kind::list_view:
    case Kind::fixed_list:
      return 1;
    case Kind::run_end:
      return 2;
    default:
      return 0;
  }
}

bool Layout::has_validity() const noexcept {
  return buffer_count() > 0 && kind != Kind::sparse_union && kind != Kind::dense_union;
}

std::optional<std::int64_t> Layout::child_rows() const noexcept {
  if (kind == Kind::structure || kind == Kind::sparse_union) return 1;
  if (kind == Kind::fixed_list) return width;
  return std::nullopt;
}

std::optional<std::uint64_t> Layout::row_bits(std::size_t buffer) const noexcept {
  if (buffer == 0) return has_validity() ? 1 : 8;
  if (kind == Kind::boolean) return 1;
  if (buffer == 1 || kind == Kind::list_view) return std::uint64_t{width} * 8;
  return std::nullopt;
}

}  // namespace headrace::columnar
