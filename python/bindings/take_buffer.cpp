#include <bit>
#include <memory>

#include "headrace/error.hpp"
#include "protocols.hpp"

namespace headrace::python {
namespace {

constexpr std::string_view holds_objects = "holds Python objects, whose bytes are only addresses";

bool names_objects(const char* format) {
  bool in_field_name = false;
  for (const char letter : std::string_view(format != nullptr ? format : "")) {
    if (letter == ':') in_field_name = !in_field_name;
    if (letter == 'O' && !in_field_name) return true;
  }
  return false;
}

/// A ctypes pointer, whose buffer is the address itself.
bool is_pointer(const Py_buffer& view) {
  const std::string_view format = view.format != nullptr ? view.format : "";
  const bool bare = format.size() == 2 && format.find_first_of("PzZ") == 1;
  return view.ndim == 0 && (bare || format.starts_with('&'));
}

std::optional<DType> find_dtype(const std::string& name) {
  try {
    return DType::parse(name);
  } catch (const InvalidArgument&) {
    return std::nullopt;
  }
}

}  // namespace

Format parse_format(const char* format) {
  std::string_view text = format != nullptr ? format : "B";
  Format result;
  if (text.find_first_of("@=<>!") == 0) {
    const bool little = std::endian::native == std::endian::little;
    result.swapped = little ? text[0] == '>' || text[0] == '!' : text[0] == '<';
    text.remove_prefix(1);
  }
  if (text == "Zf" || text == "Zd") result.kind = 'c';
  if (text == "?") result.kind = 'b';
  if (text.size() == 1) {
    if (text.find_first_of("bhilqn") == 0) result.kind = 'i';
    if (text.find_first_of("BHILQN") == 0) result.kind = 'u';
    if (text.find_first_of("efd") == 0) result.kind = 'f';
  }
  return result;
}

std::optional<DType> to_dtype(char kind, std::size_t bytes) {
  const std::string bits = std::to_string(bytes * 8);
  switch (kind) {
    case 'b':
      return find_dtype("bool");
    case 'i':
      return find_dtype("int" + bits);
    case 'u':
      return find_dtype("uint" + bits);
    case 'f':
      return find_dtype("float" + bits);
    case 'c':
      return find_dtype("complex" + bits);
    default:
      return std::nullopt;
  }
}

std::optional<DType> dtype_of(nb::handle array) {
  const nb::object dtype = nb::getattr(array, "dtype", nb::none());
  if (!nb::getattr(dtype, "isnative", nb::none()).is(nb::handle(Py_True))) return std::nullopt;
  const std::optional<DType> found = find_dtype(to_text(dtype.attr("name")));
  // ml_dtypes gives a 4-bit element a whole byte, where a Buffer packs two.
  if (found && found->bits() != to_count(dtype.attr("itemsize"), "itemsize") * 8) return {};
  return found;
}

Hold hold_buffer(nb::handle object, int flags, const Py_buffer*& view) {
  auto buffer = std::make_unique<Py_buffer>();
  if (PyObject_GetBuffer(object.ptr(), buffer.get(), flags) != 0) throw nb::python_error();
  view = buffer.get();
  const auto release = [](void* held) {
    const std::unique_ptr<Py_buffer> owned(static_cast<Py_buffer*>(held));
    PyBuffer_Release(owned.get());
  };
  // Before Python 3.12.7, collecting a memoryview that is still exported crashes.
  const bool collectable = view->obj != nullptr && !PyMemoryView_Check(view->obj);
  return {buffer.release(), release, collectable ? view->obj : nullptr};
}

Memory take_buffer(nb::handle object, Family family, const Request& request) {
  static const nb::handle dtype = intern("dtype");
  static const nb::handle hasobject = intern("hasobject");

  // NumPy has no format for dates or for the types of other packages, and fails if asked for one.
  const bool numpy = family == Family::numpy;
  if (numpy && nb::getattr(nb::getattr(object, dtype), hasobject).is(nb::handle(Py_True))) {
    refuse(request, holds_objects);
  }
  const Py_buffer* view = nullptr;
  Hold hold = hold_buffer(object, numpy ? PyBUF_STRIDES : PyBUF_RECORDS_RO, view);
  if (!numpy && names_objects(view->format)) refuse(request, holds_objects);
  if (is_pointer(*view)) {
    refuse(request,
           "is a pointer, which has no size: use an array, such as ctypes' from_address or "
           "Buffer.from_address gives");
  }

  const auto itemsize = static_cast<std::size_t>(view->itemsize);
  const std::size_t size = measure({.shape = {view->shape, static_cast<std::size_t>(view->ndim)},
                                    .strides = view->strides,
                                    .unit = view->itemsize,
                                    .element_bits = itemsize * 8},
                                   request);
  if (request.layout != nullptr) {
    const Format format = parse_format(view->format);
    request.layout->dtype =
        numpy ? dtype_of(object) : to_dtype(format.swapped ? '\0' : format.kind, itemsize);
  }

  Span span = make_span(lowest_address(reinterpret_cast<std::uintptr_t>(view->buf), request), size,
                        false, view->readonly != 0);
  // Managed memory, which kernels may be using.
  if (const std::optional<Context> context = span.context(); context && request.ordering) {
    request.ordering->add_legacy_stream(*context);
  }
  return {std::move(span), std::move(hold)};
}

}  // namespace headrace::python
