#include "framework.hpp"

#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "protocols.hpp"

namespace headrace::python {
namespace {

nb::tuple describe(const Framework::Blank& blank) {
  nb::list shape;
  for (const std::int64_t extent : blank.shape) shape.append(extent);
  return nb::make_tuple(nb::tuple(shape), blank.dtype, blank.nbytes);
}

}  // namespace

nb::object call_function(nb::handle function, const nb::tuple& arguments) {
  return checked(
      park_at_exit([&] { return PyObject_CallObject(function.ptr(), arguments.ptr()); }));
}

tensors::OnProgress to_progress(nb::handle function) {
  if (function.is_none()) return {};
  return [function](const Progress& now) {
    in_python([&] { call_function(function, nb::make_tuple(now.moved, now.total)); });
  };
}

Framework::Framework(nb::handle framework, nb::handle device) : place_(to_place(device)) {
  if (framework.is_none()) return;
  if (place_.context && *place_.context != place_.context->device().context()) {
    throw InvalidArgument("a framework allocates only in a device's primary context");
  }
  const nb::module_ frameworks = nb::module_::import_("headrace._frameworks");
  maker_ =
      call_function(frameworks.attr("maker"), nb::make_tuple(framework, to_str(to_string(place_))));
}

After Framework::after(nb::handle given) const {
  return given.is_none() ? After::ready() : Ordering(given).finish(place_.context);
}

Framework::Arrays Framework::allocate(std::span<const Blank> blanks, bool together) const {
  Arrays arrays;
  nb::list wanted;
  for (const Blank& blank : blanks) wanted.append(describe(blank));
  const nb::object address_of = maker_.attr("address");
  nb::handle on_gpu;
  for (const nb::handle array :
       call_function(maker_.attr("allocate"), nb::make_tuple(wanted, together))) {
    const std::uint64_t nbytes = blanks[arrays.objects.size()].nbytes;
    const std::uint64_t address =
        nbytes == 0
            ? 0
            : to_count(call_function(address_of, nb::make_tuple(array)), "an array's address");
    arrays.spans.push_back(make_span(address, nbytes, place_.kind == MemoryKind::device, false));
    arrays.objects.push_back(nb::borrow(array));
    // The span's own kind would miss a pool of managed memory.
    if (place_.kind == MemoryKind::device && nbytes != 0) on_gpu = array;
  }
  // They all come from one stream, so one of them speaks for the rest.
  if (on_gpu.is_valid() && nb::cast<bool>(maker_.attr("stream_ordered"))) {
    Ordering ordering(Py_None);
    const Memory memory = take_memory(on_gpu, {.ordering = &ordering});
    arrays.after = ordering.finish(memory.span.context());
  }
  return arrays;
}

}  // namespace headrace::python
