#include "safetensors_arrays.hpp"

#include <algorithm>

#include "headrace/error.hpp"

namespace headrace::python {
namespace {

std::string dtype_text(nb::handle object) {
  return to_text(nb::getattr(object, "dtype", nb::str("unknown")));
}

/// torch counts pairs of 4-bit floats, where the format counts each.
void unpack_pairs(Layout& layout) {
  if (layout.shape.empty()) layout.shape = {1};
  if (layout.shape.back() == 1 && !layout.strides.empty()) layout.strides.back() = 1;
  layout.strides_in_bytes = !layout.strides.empty() && layout.strides.back() != 1;
  if (!layout.strides_in_bytes && !layout.strides.empty()) {
    for (std::int64_t& stride : layout.strides) stride *= 2;
    layout.strides.back() = 1;
  }
  layout.shape.back() *= 2;
  layout.dtype = DType::parse("float4_e2m1fn");
}

/// JAX describes elements smaller than a byte as packed, but may give each a whole one.
bool is_padded(nb::handle object, DType dtype, const Span& span) {
  if (dtype.bits() >= 8) return false;
  const nb::object nbytes = find_attribute(object, "nbytes");
  return nbytes.is_valid() && to_count(nbytes, "nbytes") > span.size();
}

}  // namespace

safetensors::View GivenTensors::take(const std::string& name, nb::handle object) {
  const auto named = [&](const char* problem) { return "tensor '" + name + "': " + problem; };
  try {
    return take(object);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(named(error.what()));
  } catch (const nb::builtin_exception& error) {
    throw nb::builtin_exception(error.type(), named(error.what()).c_str());
  } catch (nb::python_error& error) {
    if (!error.matches(PyExc_RuntimeError) && !error.matches(PyExc_BufferError)) throw;
    const std::string cause = to_text(error.value());  // torch appends a C++ backtrace.
    nb::raise_from(error, PyExc_ValueError, "%s",
                   named(cause.substr(0, cause.find('\n')).c_str()).c_str());
  }
}

safetensors::View GivenTensors::take(nb::handle object) {
  Layout layout;
  Memory memory = take_memory(object, {.use = use_, .layout = &layout, .any_strides = true});
  const std::string own = dtype_text(object);
  // torch describes its integers of fewer than 8 bits as bytes.
  if (layout.dtype && own.starts_with("torch.") &&
      own != "torch." + std::string(layout.dtype->name())) {
    layout.dtype.reset();
  }
  if (own == "torch.float4_e2m1fn_x2") unpack_pairs(layout);
  if (!layout.dtype || is_padded(object, *layout.dtype, memory.span)) {
    throw InvalidArgument("the format has no dtype that is stored as " + own + " is");
  }
  order(object, memory);
  holds_.push_back(std::move(memory.hold));
  safetensors::View view(memory.span, std::move(layout.shape), *layout.dtype,
                         std::move(layout.strides));
  view.strides_in_bytes = layout.strides_in_bytes;
  view.offset = layout.offset;
  return view;
}

void GivenTensors::order(nb::handle object, const Memory& memory) {
  if (ordering_.if_automatic() != nullptr) follow_copies(memory.lender, ordering_);
  const std::optional<Context> context = memory.span.context();
  if (!context) return;
  context_ = context;
  const std::pair source(object.type().ptr(), *context);
  if (ordering_.if_automatic() == nullptr || std::ranges::find(asked_, source) != asked_.end()) {
    return;
  }
  if (!memory.own_stream) asked_.push_back(source);
  Layout unused;
  take_memory(object, {.ordering = &ordering_, .layout = &unused, .any_strides = true});
}

}  // namespace headrace::python
