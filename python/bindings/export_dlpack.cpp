#include <memory>
#include <type_traits>

#include "allocation.hpp"
#include "convert.hpp"
#include "dlpack.hpp"
#include "exports.hpp"
#include "headrace/copy.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "ordering.hpp"

namespace headrace::python {
namespace {

HEADRACE_PARAMETER(HandleArg, "int");
HEADRACE_PARAMETER(PairArg, "tuple[int, int]");

template <class Managed>
struct Export {
  Buffer buffer;
  Shape shape;
  Shape strides;
  Managed managed;
};

dlpack::Device device_of(const Buffer& buffer) {
  const Place& place = buffer.device();
  if (place.kind == MemoryKind::pageable) return {dlpack::cpu, 0};
  if (place.kind == MemoryKind::pinned) return {dlpack::cuda_host, 0};
  return {place.kind == MemoryKind::device ? dlpack::cuda : dlpack::cuda_managed,
          place.context ? place.context->device().number() : 0};
}

/// Whether memory on `actual` can be presented as being on `wanted`.
bool can_pass_for(dlpack::Device actual, dlpack::Device wanted) {
  if (wanted.type == dlpack::cpu) return actual.type != dlpack::cuda;
  return actual.id == wanted.id &&
         (actual.type == wanted.type ||
          (actual.type == dlpack::cuda_managed && wanted.type == dlpack::cuda));
}

dlpack::Device to_device(nb::handle pair) {
  return {static_cast<std::int32_t>(to_integer(pair[0])),
          static_cast<std::int32_t>(to_integer(pair[1]))};
}

template <class Managed>
void drop_unused(PyObject* capsule) noexcept {
  if (PyCapsule_IsValid(capsule, Managed::capsule_name) == 0) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, Managed::capsule_name));
  managed->deleter(managed);
}

template <class Managed>
nb::object make_capsule(const Buffer& buffer, dlpack::Device device, std::uint64_t flags) {
  const Shape& shape = buffer.shape();
  auto held =
      std::make_unique<Export<Managed>>(Export<Managed>{buffer, shape, Shape(shape.size(), 1), {}});
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    held->strides[axis - 1] = held->strides[axis] * shape[axis];
  }
  Managed& managed = held->managed;
  managed.tensor = {.data = buffer.data(),
                    .device = device,
                    .ndim = static_cast<std::int32_t>(shape.size()),
                    .dtype = {static_cast<std::uint8_t>(buffer.dtype().dlpack_code()),
                              static_cast<std::uint8_t>(buffer.dtype().bits()), 1},
                    .shape = held->shape.data(),
                    .strides = held->strides.data(),
                    .byte_offset = 0};
  managed.deleter = [](Managed* self) { delete static_cast<Export<Managed>*>(self->manager); };
  if constexpr (std::is_same_v<Managed, dlpack::Versioned>) {
    managed.version = dlpack::version;
    managed.flags = flags;
  }
  nb::object capsule =
      checked(PyCapsule_New(&managed, Managed::capsule_name, drop_unused<Managed>));
  managed.manager = held.release();
  return capsule;
}

/// A Buffer's work is on the legacy stream, so any other consumer must wait for that one.
void order_consumer(const Buffer& buffer, nb::handle stream) {
  if (stream.is_none()) return;
  const std::int64_t handle = to_integer(stream);
  if (handle == dlpack::no_stream) return;
  if (buffer.device().kind == MemoryKind::pageable) {
    throw InvalidArgument("stream must be None for host memory");
  }
  if (handle <= 0) throw InvalidArgument("stream must be None, -1, 1, 2 or a stream's handle");
  const std::optional<Context> context = buffer.span().context();
  if (!context || handle == dlpack::legacy_stream) return;
  blocking([&] {
    order_behind(to_stream(static_cast<std::uintptr_t>(handle), *context),
                 Stream::legacy(*context));
  });
}

nb::any export_dlpack(const Buffer& given, HandleArg stream, PairArg max_version, PairArg dl_device,
                      FlagArg copy_wanted) {
  const Buffer self = held(given);
  dlpack::Device device = device_of(self);
  bool copied = copy_wanted.is(nb::handle(Py_True));
  Place place = self.device();
  if (!dl_device.is_none()) {
    const dlpack::Device wanted = to_device(dl_device);
    if (!can_pass_for(device, wanted)) {
      if (wanted.type != dlpack::cpu || copy_wanted.is(nb::handle(Py_False))) {
        throw nb::buffer_error("the Buffer is on another device, and only the host gets copies");
      }
      copied = true;
      place = {};
    }
    device = wanted;
  } else if (device.type == dlpack::cuda_host) {
    device = {dlpack::cpu, 0};  // As torch does: few consumers take a capsule marked as pinned.
  }

  const Buffer buffer = !copied ? self : blocking([&] {
    Buffer fresh = allocate(self.shape(), self.dtype(), place);
    copy(fresh, self);
    return fresh;
  });
  order_consumer(buffer, stream);

  const bool read_only = buffer.span().read_only();
  if (max_version.is_none() || to_integer(max_version[0]) < dlpack::version.major) {
    if (read_only) throw nb::buffer_error("DLPack before 1.0 cannot say that memory is read-only");
    return nb::borrow<nb::any>(make_capsule<dlpack::Legacy>(buffer, device, 0));
  }
  return nb::borrow<nb::any>(make_capsule<dlpack::Versioned>(
      buffer, device,
      (read_only ? dlpack::read_only_flag : 0) | (copied ? dlpack::copied_flag : 0)));
}

}  // namespace

void bind_dlpack_export(nb::class_<Buffer>& type) {
  type.def("__dlpack__", export_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none(),
           "A DLPack capsule. `stream` is made to wait for the legacy default stream.")
      .def(
          "__dlpack_device__",
          [](const Buffer& self) -> nb::typed<nb::tuple, nb::int_, nb::int_> {
            const dlpack::Device device = device_of(self);
            return nb::make_tuple(device.type, device.id);
          },
          "The DLPack device type and number.");
}

}  // namespace headrace::python
