#include "headrace/arrow_ipc.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrow.hpp"
#include "cuda.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "location.hpp"
#include "memory.hpp"

namespace headrace::python {
namespace {

using arrow_ipc::Sink;

/// Calls Python from a library call that runs without the GIL.
template <class Call>
auto with_python(const Call& work) {
  const EnterPython python;
  if (!python) sleep_forever();
  return work();
}

/// The same for pyarrow's reader, which refuses data with a ValueError.
template <class Call>
auto with_reader(const Call& work) {
  return with_python([&] {
    try {
      return work();
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_ValueError)) throw;
      throw InvalidArgument(to_text(error.value()));
    }
  });
}

void export_batch(nb::handle batch, ArrowArray* out) {
  *out = take_capsule<ArrowArray>(call(batch.attr("__arrow_c_array__"))[1]);
}

class PyarrowReader final : public arrow_ipc::Reader {
 public:
  explicit PyarrowReader(nb::object reader) : reader_(share(std::move(reader))) {}

  void schema(ArrowSchema* out) override {
    with_reader([&] {
      *out = take_capsule<ArrowSchema>(call(reader_->attr("schema").attr("__arrow_c_schema__")));
    });
  }

  bool next(std::span<const int> columns, ArrowArray* out) override {
    return with_reader([&] {
      const nb::object batch =
          call(reader_->attr("next"), std::vector(columns.begin(), columns.end()));
      if (!batch.is_none()) export_batch(batch, out);
      return !batch.is_none();
    });
  }

 private:
  std::shared_ptr<nb::object> reader_;
};

Table read_ipc(LocationArg location, const nb::dict& keywords, const nb::callable& open,
               PlaceArg device, std::optional<std::vector<std::string>> columns) {
  const Location source = to_location(location, keywords);
  ArrowAllocator allocator;
  const arrow_ipc::ReadOptions options = {to_place(device), std::move(columns), &allocator};
  const auto open_reader = [&open](const arrow_ipc::Input& input) {
    return with_reader([&] {
      return std::make_unique<PyarrowReader>(
          call(open, Buffer::view(input.bytes), input.is_stream, input.included_fields));
    });
  };
  return blocking([&] { return arrow_ipc::read_ipc(source, open_reader, options); });
}

RecordBatch read_record_batch(const Buffer& buffer, ArrowArg schema, const nb::callable& decode) {
  const Schema columns = to_schema(call(schema.attr("__arrow_c_schema__")));
  ArrowAllocator allocator;
  const auto decode_message = [&decode](const Span& message, ArrowArray* out) {
    with_reader([&] { export_batch(call(decode, Buffer::view(message)), out); });
  };
  return blocking(
      [&] { return arrow_ipc::read_record_batch(buffer, columns, decode_message, &allocator); });
}

arrow_ipc::Encode to_encode(const nb::callable& encode) {
  return [&encode](const Sink& sink) { with_python([&] { call(encode, Sink(sink)); }); };
}

}  // namespace

void bind_arrow_ipc(nb::module_& module) {
  nb::class_<Sink>(module, "ArrowSink", "Where pyarrow's writer puts its bytes.")
      .def(
          "stand_in",
          [](const Sink& self, const RecordBatch& batch) {
            return blocking([&] { return self.stand_in(batch); });
          },
          "batch"_a)
      .def(
          "download",
          [](const Sink& self, const RecordBatch& batch) {
            return blocking([&] { return self.download(batch); });
          },
          "batch"_a)
      .def(
          "write",
          [](const Sink& self, MemoryArg data) {
            const Span bytes = take_memory(data, {}).owned();
            blocking([&] { self.write(bytes); });
          },
          "data"_a);

  module.def("arrow_read_ipc", read_ipc, "location"_a, "keywords"_a, "open"_a, "device"_a,
             "columns"_a.none());
  module.def("arrow_read_record_batch", read_record_batch, "buffer"_a, "schema"_a, "decode"_a);
  module.def(
      "arrow_write_ipc",
      [](LocationArg location, const nb::dict& keywords, const nb::callable& encode) {
        const Location target = to_location(location, keywords);
        return blocking([&] { return arrow_ipc::write_ipc(target, to_encode(encode)); });
      },
      "location"_a, "keywords"_a, "encode"_a);
  module.def("arrow_without_dictionaries", arrow_ipc::without_dictionaries, "batch"_a);
  module.def(
      "arrow_serialize_record_batch",
      [](const nb::callable& encode, PlaceArg device) {
        ArrowAllocator allocator;
        const ArrowOptions options = {to_place(device), &allocator};
        return blocking(
            [&] { return arrow_ipc::serialize_record_batch(to_encode(encode), options); });
      },
      "encode"_a, "device"_a);
}

}  // namespace headrace::python
