#include "integers.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "headrace/copy.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "protocols.hpp"

namespace headrace::python {

struct Integers::Column {
  const std::byte* data = nullptr;
  std::size_t count = 0;
  std::ptrdiff_t stride = 0;
  std::size_t width = 0;
  bool is_signed = false;
  bool swapped = false;

  template <class Signed>
  void widen(std::vector<std::uint64_t>& out) const {
    out.resize(count);
    for (std::size_t index = 0; index < count; ++index) {
      std::array<std::byte, sizeof(Signed)> bytes;
      std::memcpy(bytes.data(), data + static_cast<std::ptrdiff_t>(index) * stride, bytes.size());
      if (swapped) std::ranges::reverse(bytes);
      out[index] = is_signed ? static_cast<std::uint64_t>(std::bit_cast<Signed>(bytes))
                             : std::bit_cast<std::make_unsigned_t<Signed>>(bytes);
    }
  }
};

Integers::Integers(nb::handle object, std::string name, bool any_sign)
    : name_(std::move(name)), any_sign_(any_sign) {
  if (read_buffer(object)) return;
  const bool is_array =
      nb::hasattr(object, "__dlpack__") || nb::hasattr(object, "__cuda_array_interface__");
  if (is_array) {
    read_array(object);
  } else {
    read_sequence(object);
  }
}

bool Integers::read_buffer(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) return false;
  refuse_mask(object, {});
  const Py_buffer* view = nullptr;
  try {
    hold_ = hold_buffer(object, PyBUF_RECORDS_RO, view);
  } catch (const nb::python_error&) {
    return false;  // Some types have a buffer only while they are in host memory.
  }
  require_one_dimension(static_cast<std::size_t>(view->ndim));
  if (view->shape[0] == 0) return true;
  const Format format = parse_format(view->format);
  if (format.kind != 'i' && format.kind != 'u') refuse_elements();
  read({.data = static_cast<const std::byte*>(view->buf),
        .count = static_cast<std::size_t>(view->shape[0]),
        .stride = view->strides != nullptr ? view->strides[0] : view->itemsize,
        .width = static_cast<std::size_t>(view->itemsize),
        .is_signed = format.kind == 'i',
        .swapped = format.swapped});
  return true;
}

void Integers::read_array(nb::handle object) {
  // A column of a table is strided, and only its own library can gather it on a GPU.
  nb::object array = nb::borrow(object);
  if (nb::hasattr(array, "contiguous")) {
    array = array.attr("contiguous")();
  } else if (nb::hasattr(array, "strides") && nb::hasattr(array, "copy")) {
    array = array.attr("copy")();
  }
  Layout layout;
  Ordering ordering(Py_None);
  Memory memory = take_memory(array, {.ordering = &ordering, .layout = &layout});
  hold_ = std::move(memory.hold);
  require_one_dimension(layout.shape.size());
  if (layout.shape[0] == 0) return;
  if (!layout.dtype || layout.dtype->dlpack_code() > dlpack::unsigned_code) refuse_elements();

  const std::byte* data = memory.span.data();
  if (memory.span.context()) {
    fetched_.resize(memory.span.size() / sizeof(std::uint64_t) + 1);
    const After& after = ordering.finish(memory.span.context());
    blocking([&] { copy(Span(fetched_.data(), memory.span.size()), memory.span, after); });
    data = reinterpret_cast<const std::byte*>(fetched_.data());
  }
  const unsigned width = layout.dtype->bits() / 8;
  read({.data = data,
        .count = static_cast<std::size_t>(layout.shape[0]),
        .stride = width,
        .width = width,
        .is_signed = layout.dtype->dlpack_code() == dlpack::signed_code});
}

void Integers::read_sequence(nb::handle object) {
  if (PySequence_Check(object.ptr()) == 0 || nb::isinstance<nb::str>(object)) {
    wrong_type(name_ + " must be an array or a sequence of integers", object);
  }
  const nb::tuple items(object);
  const std::string item_name = "an item of " + name_;
  converted_.reserve(items.size());
  for (const nb::handle item : items) converted_.push_back(to_count(item, item_name));
  values_ = converted_;
}

void Integers::read(const Column& column) {
  constexpr std::size_t full = sizeof(std::uint64_t);
  if (column.width == full && column.stride == full && !column.swapped &&
      reinterpret_cast<std::uintptr_t>(column.data) % full == 0) {
    values_ = {reinterpret_cast<const std::uint64_t*>(column.data), column.count};
  } else {
    switch (column.width) {
      case 1:
        column.widen<std::int8_t>(converted_);
        break;
      case 2:
        column.widen<std::int16_t>(converted_);
        break;
      case 4:
        column.widen<std::int32_t>(converted_);
        break;
      case full:
        column.widen<std::int64_t>(converted_);
        break;
      default:
        refuse_elements();
    }
    values_ = converted_;
  }

  if (any_sign_ && column.is_signed) return;
  const auto bad = std::ranges::find_if(values_, [](std::uint64_t value) { return value >> 63; });
  if (bad == values_.end()) return;
  throw InvalidArgument(name_ + "[" + std::to_string(bad - values_.begin()) + "] is " +
                        (column.is_signed
                             ? "negative: " + std::to_string(static_cast<std::int64_t>(*bad))
                             : "too large: " + std::to_string(*bad)));
}

void Integers::require_one_dimension(std::size_t rank) const {
  if (rank != 1) {
    throw InvalidArgument(name_ + " must have one dimension, not " + std::to_string(rank));
  }
}

void Integers::refuse_elements() const {
  throw nb::type_error((name_ + " must be an array of integers").c_str());
}

}  // namespace headrace::python
