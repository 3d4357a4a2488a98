#include "formats/npy/element.hpp"

#include <algorithm>
#include <limits>
#include <set>

#include "base/failure.hpp"
#include "formats/messages.hpp"
#include "formats/npy/scalar_type.hpp"

namespace headrace::npy {
namespace {

using Kind = Literal::Kind;

constexpr std::uint64_t max_element_size = std::numeric_limits<std::int32_t>::max();  // NumPy's.

void require_size(std::uint64_t size) {
  if (size > max_element_size) base::fail("an element has more than {} bytes", max_element_size);
}

Element scalar(const ScalarType& type) {
  require_size(type.size);
  ScalarType native = type;
  native.order = '=';
  return {.descr = type.descr(),
          .native_descr = native.descr(),
          .size = type.size,
          .dtype = type.dtype(),
          .foreign_word = type.foreign() ? type.word() : 0};
}

void surround(Element& element, const std::string& before, const std::string& after) {
  element.descr = before + element.descr + after;
  element.native_descr = before + element.native_descr + after;
}

void add_field(Element& whole, Element element, std::uint64_t size) {
  require_size(size);
  require_size(whole.size + size);
  whole.descr += element.descr;
  whole.native_descr += element.native_descr;
  if (size != 0 && element.foreign()) {
    element.offset = whole.size;
    element.repeats = size / element.size;
    whole.foreign_fields.push_back(std::move(element));
  }
  whole.size += size;
}

Shape field_shape(const Literal& shape) {
  return shape.kind == Kind::integer ? Shape{shape.number} : parse_shape(shape);
}

Element parse_nested(const Literal& descr);

Element repeated(const Literal& descr, const Literal& lengths) {
  Element element = parse_nested(descr);
  const Shape shape = field_shape(lengths);
  // After a type without a size, NumPy takes a number for that size.
  if (element.size == 0 && descr.kind != Kind::list) base::fail("an empty type has a shape");
  surround(element, "", ", " + formats::describe(shape));
  Element whole;
  const std::uint64_t size = bytes_in(shape, element.size);
  add_field(whole, std::move(element), size);
  return whole;
}

/// A name, or a title and a name. Padding has an empty one.
std::string field_name(const Literal& name, bool may_be_padding, std::set<std::u32string>& taken) {
  const auto claim = [&](const Literal& text) {
    if (text.kind != Kind::text) base::fail("a field's name is not a string");
    if (!taken.insert(text.text).second) base::fail("two fields are named {}", quote(text.text));
    return quote(text.text);
  };
  if (may_be_padding && name.kind == Kind::text && name.text.empty()) return "''";
  if (name.kind != Kind::tuple || name.items.size() != 2) return claim(name);
  const std::string title = claim(name.items[0]);
  return "(" + title + ", " + claim(name.items[1]) + ")";
}

Element structure(const std::vector<Literal>& fields) {
  Element whole;
  std::set<std::u32string> names;
  for (const Literal& field : fields) {
    const std::vector<Literal>& parts = field.items;
    if (field.kind == Kind::dict || parts.size() < 2 || parts.size() > 3) {
      base::fail("a field is not a name, a type and perhaps a shape");
    }
    Element element = parts.size() == 3 ? repeated(parts[1], parts[2]) : parse_nested(parts[1]);
    const std::string name = field_name(parts[0], element.native_descr.starts_with("'|V"), names);
    surround(element, (whole.descr.empty() ? "(" : ", (") + name + ", ", ")");
    const std::uint64_t size = element.size;
    add_field(whole, std::move(element), size);
  }
  surround(whole, "[", "]");
  return whole;
}

Element parse_nested(const Literal& descr) {
  if (descr.kind != Kind::tuple || descr.items.size() != 2) {
    Element field = Element::parse(descr);
    if (field.descr == "'|f1'") base::fail("a field has the type 'f1', which NumPy cannot read");
    return field;
  }
  Element element = repeated(descr.items[0], descr.items[1]);
  surround(element, "(", ")");
  return element;
}

using Swaps = std::vector<Transform::Swap>;

/// For `count` of the element, from `offset` on.
void add_swaps(Swaps& swaps, const Element& element, std::uint64_t offset, std::uint64_t count) {
  if (const std::uint64_t width = element.foreign_word; width != 0) {
    const bool continues = !swaps.empty() && swaps.back().width == width &&
                           swaps.back().offset + swaps.back().count * width == offset;
    if (!continues) swaps.push_back({offset, width, 0});
    swaps.back().count += count * element.size / width;
    return;
  }
  for (; count != 0; --count, offset += element.size) {
    for (const Element& field : element.foreign_fields) {
      add_swaps(swaps, field, offset + field.offset, field.repeats);
    }
  }
}

}  // namespace

Element Element::parse(const Literal& descr) {
  if (descr.kind == Kind::text) return scalar(ScalarType::parse(descr.text));
  if (descr.kind == Kind::list) return structure(descr.items);
  base::fail("a type is neither a string nor a list of fields");
}

Element Element::of(const Type& type) {
  if (const auto* descr = std::get_if<std::string>(&type)) {
    return parse(parse_literal(decode_utf8(*descr)));
  }
  const DType dtype = std::get<DType>(type);
  if (const std::optional<ScalarType> known = ScalarType::of(dtype)) return scalar(*known);
  if (dtype.bits() % 8 != 0) base::fail("an element of {} is less than a byte", dtype.name());
  return {.size = dtype.bits() / 8, .dtype = dtype};
}

std::vector<Transform::Swap> Element::swaps() const {
  Swaps swaps;
  add_swaps(swaps, *this, 0, 1);
  return swaps;
}

Shape parse_shape(const Literal& shape) {
  const auto is_integer = [](const Literal& item) { return item.kind == Kind::integer; };
  if (shape.kind != Kind::tuple || !std::ranges::all_of(shape.items, is_integer)) {
    base::fail("a shape is not a tuple of integers");
  }
  Shape lengths;
  for (const Literal& item : shape.items) lengths.push_back(item.number);
  return lengths;
}

std::uint64_t bytes_in(const Shape& shape, std::uint64_t element_size) {
  if (shape.size() > max_dimensions) {
    base::fail("a shape has {} dimensions, and the most is {}", shape.size(), max_dimensions);
  }
  std::uint64_t bits = std::max<std::uint64_t>(element_size, 1) * 8;
  for (const std::int64_t length : shape) {
    if (length < 0) base::fail("the shape {} has a negative length", formats::describe(shape));
    if (length > 0 && __builtin_mul_overflow(bits, length, &bits)) {
      base::fail("the shape {} is too large", formats::describe(shape));
    }
  }
  const bool empty = element_size == 0 || std::ranges::count(shape, 0) != 0;
  return empty ? 0 : bits / 8;
}

}  // namespace headrace::npy
