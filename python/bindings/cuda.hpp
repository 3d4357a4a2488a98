#pragma once

#include <cstdint>

#include "convert.hpp"
#include "headrace/place.hpp"

namespace headrace::python {

HEADRACE_PARAMETER(PlaceArg, "object");

template <class T>
std::uintptr_t handle_of(const T& object) {
  return reinterpret_cast<std::uintptr_t>(object.handle());
}

/// A name such as "cuda:0" or "pinned", a device's number, a Device or a Context.
Place to_place(nb::handle device);
/// The same for a GPU. None means the current context, or else the first device's.
Context to_context(nb::handle device);

}  // namespace headrace::python
