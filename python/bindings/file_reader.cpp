#include "headrace/file_reader.hpp"

#include <algorithm>

#include "convert.hpp"
#include "interpreter.hpp"
#include "memory.hpp"

// The class in _file_reader.py makes an `io` object of this.
namespace headrace::python {
namespace {

/// Its end may close the file, which must not hold up other Python threads.
struct SharedReader {
  std::shared_ptr<FileReader> inner;
};

std::uint64_t read_into(const SharedReader& self, MemoryArg object) {
  Ordering ordering(Py_None);
  const Memory memory =
      take_memory(object, {.use = Use::destination, .ordering = &ordering, .term = Term::one_call});
  // Plain host memory keeps the default, and so is filled without the engine.
  const bool ordered = memory.span.context() || memory.lender.may_have_copies();
  const After after = ordered ? ordering.finish(memory.span.context()) : After();
  const std::uint64_t moved = blocking([&] { return self.inner->read(memory.span, after); });
  memory.require_unmoved();
  return moved;
}

nb::bytes next_bytes(const SharedReader& self, std::uint64_t most, bool moves) {
  FileReader& reader = *self.inner;
  const std::uint64_t size = std::min(most, reader.size() - std::min(reader.tell(), reader.size()));
  auto bytes =
      nb::steal<nb::bytes>(PyBytes_FromStringAndSize(nullptr, static_cast<Py_ssize_t>(size)));
  if (!bytes.is_valid()) throw nb::python_error();
  const Span out(std::span(PyBytes_AsString(bytes.ptr()), size));
  const std::uint64_t count = blocking([&] { return moves ? reader.read(out) : reader.peek(out); });
  // Another thread may have moved the position meanwhile.
  return count == size ? bytes : nb::bytes(bytes.c_str(), count);
}

}  // namespace

void bind_file_reader(nb::module_& module) {
  nb::class_<SharedReader>(module, "FileReader")
      .def(
          "__init__",
          [](SharedReader* self, const File& file, CountArg cache_bytes) {
            const std::uint64_t bytes = to_count(cache_bytes, "cache_bytes");
            new (self)
                SharedReader{blocking([&] { return share_unlocking<FileReader>(file, bytes); })};
          },
          "file"_a, "cache_bytes"_a)
      .def("size", [](const SharedReader& self) { return self.inner->size(); })
      .def("tell", [](const SharedReader& self) { return self.inner->tell(); })
      .def(
          "seek",
          [](const SharedReader& self, CountArg position) {
            blocking([&, to = to_count(position, "the position")] { self.inner->seek(to); });
          },
          "position"_a)
      .def("read_into", read_into, "out"_a)
      .def("next_bytes", next_bytes, "most"_a, "moves"_a)
      .def("close", [](const SharedReader& self) { blocking([&] { self.inner->close(); }); });
}

}  // namespace headrace::python
