#pragma once

#include "headrace/buffer.hpp"
#include "module.hpp"

// Offering a Buffer's memory to other libraries.
namespace headrace::python {

/// The buffer protocol and garbage collection, for the type's constructor.
const PyType_Slot* buffer_slots();
/// `__cuda_array_interface__` and `__array__`.
void bind_array_exports(nb::class_<Buffer>& type);
/// `__cuda_array_interface__` has no owner to count. Its consumers keep the Buffer object, so once
/// it has been read, any further reference to that may be a view.
bool may_have_interface_views(nb::handle self);
void bind_dlpack_export(nb::class_<Buffer>& type);

/// A copy, which another thread cannot close while this one is without the GIL. Throws if it is
/// closed already, or if torch has taken its memory away.
inline Buffer held(const Buffer& buffer) {
  if (const Span::Guard* guard = buffer.span().guard()) guard->require_memory();
  return buffer;
}

nb::typed<nb::tuple, nb::int_, nb::ellipsis> shape_of(const Buffer& buffer);

}  // namespace headrace::python
