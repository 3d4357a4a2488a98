#include "headrace/ipc.hpp"

#include <cstring>

#include "cuda.hpp"
#include "exports.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "memory.hpp"

namespace headrace::python {
namespace {

HEADRACE_PARAMETER(BytesArg, "bytes | bytearray | memoryview");

nb::bytes bytes_from(nb::handle object) {
  if (PyObject_CheckBuffer(object.ptr()) == 0) wrong_type("a handle must be bytes", object);
  return nb::borrow<nb::bytes>(checked(PyBytes_FromObject(object.ptr())));
}

IpcHandle from_bytes(BytesArg data) {
  const nb::bytes bytes = bytes_from(data);
  return IpcHandle::from_bytes({static_cast<const std::byte*>(bytes.data()), bytes.size()});
}

IpcHandle from_raw(BytesArg data, CountArg offset, CountArg size) {
  const nb::bytes bytes = bytes_from(data);
  IpcHandle::Raw raw = {};
  if (bytes.size() != raw.size()) {
    throw InvalidArgument("a raw IPC handle has 64 bytes, not " + std::to_string(bytes.size()));
  }
  std::memcpy(raw.data(), bytes.data(), raw.size());
  return IpcHandle::from_raw(raw, to_count(offset, "offset"),
                             size.is_none() ? std::nullopt : std::optional(to_count(size, "size")));
}

nb::bytes handle_bytes(const IpcHandle& handle) {
  const std::vector<std::byte> bytes = handle.to_bytes();
  return nb::bytes(bytes.data(), bytes.size());
}

Buffer open_handle(const IpcHandle& handle, PlaceArg device) {
  const auto context = device.is_none() ? std::nullopt : std::optional(to_context(device));
  return blocking([&] {
    const Buffer opened = handle.open(context);
    // Unmapping waits for the GPU, which must not hold up other Python threads.
    const Span span = opened.span().with_owner(share_unlocking<Span>(opened.span()));
    return Buffer::view(span, opened.shape(), opened.dtype(), *opened.device().context);
  });
}

IpcHandle export_ipc(const Buffer& self, AfterArg after) {
  const Buffer buffer = held(self);
  Ordering ordering(after);
  const After& wait = ordering.finish(buffer.device().context);
  return blocking([&] { return IpcHandle(buffer, wait); });
}

void close_handle(const IpcHandle& handle) {
  uninterrupted([&] { handle.close(); });
}

}  // namespace

void bind_ipc(nb::module_& module) {
  nb::class_<IpcHandle>(
      module, "IpcHandle", nb::is_weak_referenceable(),
      "Names device memory for other processes of the same user, from `Buffer.export_ipc`.\n\n"
      "The exporter's handle keeps the memory alive until it is closed or dropped. It can then no\n"
      "longer be opened, but processes that have it open keep it until they let go. Handles "
      "pickle.")
      .def_static("from_bytes", from_bytes, "data"_a,
                  "Read what `to_bytes` wrote. Raises ValueError if it is damaged.")
      .def_static("from_raw", from_raw, "raw"_a, "offset"_a = 0, "size"_a = nb::none(),
                  "Use another library's CUipcMemHandle, for all or a part of its allocation.\n\n"
                  "That library must keep the memory alive while it is open.")
      .def("to_bytes", handle_bytes, "The handle, to be sent to another process.")
      .def_prop_ro(
          "raw",
          [](const IpcHandle& self) { return nb::bytes(self.raw().data(), self.raw().size()); },
          "For another library: the CUipcMemHandle of the whole allocation.")
      .def_prop_ro("offset", &IpcHandle::offset, "Where the buffer starts in that allocation.")
      .def(
          "open", open_handle, "device"_a = nb::none(),
          "The exported Buffer, on the exporter's GPU unless `device` names a GPU or a Context.\n\n"
          "Raises ValueError if the exporter has released it or has ended.")
      .def("close", close_handle, "End this handle, and the export if it is the exporter's.")
      .def_prop_ro("closed", &IpcHandle::closed, "Whether it is closed.")
      .def("__enter__", [](nb::handle_t<IpcHandle> self) { return self; })
      .def("__exit__", [](const IpcHandle& self, const nb::args&) { close_handle(self); })
      .def("__getstate__", handle_bytes)
      .def("__setstate__",
           [](IpcHandle* self, BytesArg data) { new (self) IpcHandle(from_bytes(data)); })
      .def("__repr__", [](const IpcHandle& self) {
        return nb::str("<headrace.IpcHandle{}>").format(self.closed() ? " closed" : "");
      });

  nb::borrow<nb::class_<Buffer>>(nb::type<Buffer>())
      .def("export_ipc", export_ipc, nb::kw_only(), "after"_a = nb::none(),
           "Share device memory with other processes, for as long as the result is kept.\n\n"
           "It waits for the legacy default stream, or for `after`, so that they see that work.");
}

}  // namespace headrace::python
