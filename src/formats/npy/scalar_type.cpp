#include "formats/npy/scalar_type.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>

#include "base/failure.hpp"
#include "formats/npy/literal.hpp"

namespace headrace::npy {
namespace {

constexpr char native_order = std::endian::native == std::endian::little ? '<' : '>';
constexpr char foreign_order = native_order == '<' ? '>' : '<';
constexpr std::uint64_t character_size = 4;

struct Number {
  char kind;
  std::uint64_t size;
  std::string_view name;
  /// Those for the C type that has this size on 64-bit Linux.
  std::string_view letters;
  bool has_dtype = true;
};

constexpr auto numbers = std::to_array<Number>({
    {'b', 1, "bool", "?"},
    {'i', 1, "int8", "b"},
    {'i', 2, "int16", "h"},
    {'i', 4, "int32", "i"},
    {'i', 8, "int64", "lq"},
    {'u', 1, "uint8", "B"},
    {'u', 2, "uint16", "H"},
    {'u', 4, "uint32", "I"},
    {'u', 8, "uint64", "LQ"},
    {'f', 2, "float16", "e"},
    {'f', 4, "float32", "f"},
    {'f', 8, "float64", "d"},
    {'f', 16, "float128", "g", false},
    {'c', 8, "complex64", "F"},
    {'c', 16, "complex128", "D"},
    {'c', 32, "complex256", "G", false},
});

/// Takes the digits from the start of `text`.
std::optional<std::int32_t> take_count(std::string_view& text) {
  std::int32_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc() || text.starts_with('-')) return std::nullopt;
  text.remove_prefix(static_cast<std::size_t>(end - text.data()));
  return count;
}

bool is_unit(std::string_view text) {
  constexpr auto units = std::to_array<std::string_view>(
      {"Y", "M", "W", "D", "h", "m", "s", "ms", "us", "ns", "ps", "fs", "as"});
  if (text.empty()) return true;
  if (!text.starts_with('[') || !text.ends_with(']')) return false;
  text = text.substr(1, text.size() - 2);
  return take_count(text) != 0 && std::ranges::count(units, text) != 0;
}

std::optional<ScalarType> parse_unordered(std::string_view text) {
  const std::string_view name = text.substr(0, text.find('['));
  const bool date = name == "M8" || name == "datetime64";
  if (date || name == "m8" || name == "timedelta64") {
    const std::string_view unit = text.substr(name.size());
    if (!is_unit(unit)) return std::nullopt;
    return ScalarType{.kind = date ? 'M' : 'm', .size = 8, .unit = std::string(unit)};
  }
  if (text.empty()) return std::nullopt;

  const char kind = text.front() == 'a' ? 'S' : text.front();
  std::string_view rest = text.substr(1);
  const std::optional<std::int32_t> count = take_count(rest);
  const bool counted = count && rest.empty();
  const auto size = static_cast<std::uint64_t>(count.value_or(0));
  if (counted && (kind == 'S' || kind == 'V' || kind == 'U')) {
    return ScalarType{.kind = kind, .size = kind == 'U' ? size * character_size : size};
  }
  if (text == "f1") return ScalarType{.kind = 'f', .size = 1};
  for (const Number& number : numbers) {
    if ((counted && kind == number.kind && size == number.size) || text == number.name ||
        (text.size() == 1 && number.letters.find(text) != std::string_view::npos)) {
      return ScalarType{.kind = number.kind, .size = number.size};
    }
  }
  return std::nullopt;
}

}  // namespace

ScalarType ScalarType::parse(std::u32string_view text) {
  // Whatever needs an escape is no type, and stays none with it.
  const std::string spelled = quote(text.substr(0, 64));
  std::string_view name = std::string_view(spelled).substr(1, spelled.size() - 2);
  char order = '=';
  if (name.find_first_of("<>=|") == 0) {
    order = name.front();
    name.remove_prefix(1);
  }
  if (name == "O" || name == "O4" || name == "O8" || name == "object") {
    base::fail("it holds Python objects, which are pickled, and unpickling can run any code");
  }
  std::optional<ScalarType> type = parse_unordered(name);
  if (!type || text.size() > 64) base::fail("the type {} is unknown", spelled);
  type->order = order;
  return *type;
}

std::optional<ScalarType> ScalarType::of(DType dtype) {
  const auto found = std::ranges::find(numbers, dtype.name(), &Number::name);
  if (found == numbers.end()) return std::nullopt;
  return ScalarType{.kind = found->kind, .size = found->size};
}

std::string ScalarType::descr() const {
  // NumPy ignores the order of raw bytes, but ml_dtypes writes it for the numbers that they are.
  const bool has_order = word() != 1 || (kind == 'V' && size > 1 && order == foreign_order);
  const char mark = !has_order ? '|' : order == '<' || order == '>' ? order : native_order;
  return base::format("'{}{}{}{}'", mark, kind, kind == 'U' ? size / character_size : size, unit);
}

std::optional<DType> ScalarType::dtype() const {
  if (kind == 'f' && size == 1) return DType::parse("float8_e5m2");
  for (const Number& number : numbers) {
    if (number.kind == kind && number.size == size && number.has_dtype) {
      return DType::parse(number.name);
    }
  }
  return std::nullopt;
}

std::size_t ScalarType::word() const noexcept {
  if (kind == 'S' || kind == 'V') return 1;
  if (kind == 'U') return character_size;
  return kind == 'c' ? size / 2 : size;
}

bool ScalarType::foreign() const noexcept {
  return size != 0 && word() > 1 && (order == '<' || order == '>') && order != native_order;
}

}  // namespace headrace::npy
