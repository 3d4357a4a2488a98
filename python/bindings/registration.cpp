#include "registration.hpp"

#include <array>
#include <cstddef>
#include <new>

#include "headrace/error.hpp"
#include "headrace/registration.hpp"
#include "memory.hpp"

namespace headrace::python {
namespace {

HeldRegistration register_object(MemoryArg object) {
  if (nb::isinstance<File>(object)) {
    return HeldRegistration::make<Registration>(nb::cast<const File&>(object));
  }
  return HeldRegistration::make<Registration>(take_memory(object, {.order = Order::any}).owned());
}

nb::handle_t<HeldRegistration> enter_registration(nb::pointer_and_handle<HeldRegistration> self) {
  if (self.p->closed()) throw InvalidArgument("the registration is closed");
  return self.h;
}

}  // namespace

// Ending it here would undo a bare `register(x)` at once, and let a collection wait for kernels.
HeldRegistration::~HeldRegistration() {
  if (!held_) return;
  alignas(Held) std::array<std::byte, sizeof(Held)> never_destroyed;
  new (never_destroyed.data()) Held(std::move(held_));
  const nb::error_scope pending;
  if (PyErr_WarnEx(PyExc_ResourceWarning,
                   "a Registration was never closed, and lasts until the process ends", 1) != 0) {
    PyErr_WriteUnraisable(nullptr);
  }
}

void bind_registration(nb::module_& module) {
  nb::class_<HeldRegistration>(
      module, "Registration", nb::is_weak_referenceable(),
      "From `register` or `cufile.register_stream`. It keeps alive what it registers.\n\n"
      "It lasts until `close` or the end of a `with` block. Dropping it neither ends it nor "
      "waits:\n"
      "it then lasts as long as the process, with a ResourceWarning.")
      .def("close", &HeldRegistration::close,
           "End it. Closing again does nothing.\n\n"
           "That waits for the transfers that use it, and unpinning waits for running kernels.")
      .def_prop_ro("closed", &HeldRegistration::closed, "Whether it has been closed.")
      .def("__enter__", enter_registration)
      .def("__exit__", [](HeldRegistration& self, const nb::args&) { self.close(); })
      .def("__repr__", [](const HeldRegistration& self) {
        return self.closed() ? "<headrace.Registration closed>" : "<headrace.Registration>";
      });

  module.def(
      "register", register_object, "obj"_a,
      "Keep memory, or a mapped File, ready for the GPU. That is costly and pays only with "
      "reuse.\n\n"
      "Host memory is pinned. Device memory is registered with cuFile once cuFile first moves any\n"
      "of it, which spares a staging copy on the GPU. Transfers recognise any part of the memory.\n"
      "A File must be open with the \"mapped\" route: all its pages are then pinned in the page\n"
      "cache, and the GPU copies from there.\n\n"
      "A private file mapping raises ValueError, as does memory that overlaps a registration\n"
      "without lying inside it.");
}

}  // namespace headrace::python
