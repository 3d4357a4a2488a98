#include "checkpoint.hpp"

#include "allocation.hpp"
#include "framework.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "location.hpp"
#include "slices.hpp"
#include "tensor_maker.hpp"

// The compiled half of `headrace._checkpoint`, which brings the arguments into these plain forms.
namespace headrace::python {
namespace {

/// A load's options, and its iterator if it has one.
class Loading {
 public:
  Loading(PlaceArg device, FrameworkArg framework, AnyArg names, const Rows& slices, AnyArg dtype,
          AfterArg after, AnyArg progress)
      : maker_(framework, device), progress_(nb::borrow(progress)) {
    options_ = to_load_options(maker_, names, slices, dtype, after);
    options_.progress = to_progress(progress_);
  }
  Loading(const Loading&) = delete;
  Loading& operator=(const Loading&) = delete;
  ~Loading() { close(); }

  Rows load(const tensors::Checkpoint& checkpoint) {
    options_.factory = maker_.factory(/*together=*/true);
    return to_list(TensorMaker::waiting([&] { return checkpoint.load(options_); }),
                   [&](const tensors::Tensor& tensor) { return hand_out(tensor); });
  }

  void iterate(const tensors::Checkpoint& checkpoint, CountArg read_ahead_bytes) {
    const std::uint64_t bytes = to_count(read_ahead_bytes, "read_ahead_bytes");
    options_.factory = maker_.factory(/*together=*/false);
    blocking([&] { iterator_ = checkpoint.iterate(options_, bytes); });
  }

  nb::any next() {
    const auto tensor =
        TensorMaker::waiting([&] { return iterator_ ? iterator_->next() : std::nullopt; });
    return nb::borrow<nb::any>(tensor ? nb::object(hand_out(*tensor)) : nb::none());
  }

  void close() {
    uninterrupted([&] { iterator_.reset(); });
  }

 private:
  nb::tuple hand_out(const tensors::Tensor& tensor) const {
    return nb::make_tuple(to_str(tensor.name), maker_.object_of(tensor));
  }

  TensorMaker maker_;
  nb::object progress_;
  tensors::LoadOptions options_;
  std::optional<tensors::Iterator> iterator_;
};

/// A reader that may be closed while other threads are in it: the last of them ends it.
class TensorReader {
 public:
  TensorReader(const tensors::Checkpoint& checkpoint, PlaceArg device, FrameworkArg framework,
               CountArg read_ahead_bytes)
      : maker_(framework, device),
        reader_(share_unlocking<tensors::Reader>(
            checkpoint, tensors::ReaderOptions{
                            .device = maker_.framework().place(),
                            .factory = maker_.factory(/*together=*/false),
                            .read_ahead_bytes = to_count(read_ahead_bytes, "read_ahead_bytes")})) {}

  void expect(const Rows& rows) const {
    std::vector<tensors::Request> requests;
    for (const nb::handle row : rows) requests.push_back(to_request(row[0], row[1], row[2]));
    const auto reader = require_open();
    TensorMaker::waiting([&] { reader->expect(requests); });
  }

  nb::any take(AnyArg name, AnyArg dtype, AnyArg slices) const {
    const tensors::Request request = to_request(name, dtype, slices);
    const auto reader = require_open();
    const tensors::Tensor tensor = TensorMaker::waiting([&] { return reader->take(request); });
    return nb::borrow<nb::any>(maker_.object_of(tensor));
  }

  void close() { std::exchange(reader_, nullptr); }
  bool is_on_gpu() const { return maker_.framework().place().kind == MemoryKind::device; }

 private:
  static tensors::Request to_request(nb::handle name, nb::handle dtype, nb::handle slices) {
    return {to_name(name), dtype.is_none() ? std::nullopt : std::optional(to_dtype(dtype)),
            to_slices(slices)};
  }

  std::shared_ptr<tensors::Reader> require_open() const {
    if (!reader_) throw InvalidArgument("the reader is closed");
    return reader_;
  }

  TensorMaker maker_;
  std::shared_ptr<tensors::Reader> reader_;
};

Rows fill_destinations(const tensors::Checkpoint& checkpoint, const Rows& rows, bool strict,
                       bool cast, AfterArg after, AnyArg progress) {
  GivenTensors given(Use::destination, after);
  const std::vector<tensors::Destination> destinations = to_destinations(rows, given);
  const tensors::LoadIntoOptions options = {
      .strict = strict, .after = given.after(), .progress = to_progress(progress), .cast = cast};
  const auto left = blocking([&] { return checkpoint.load_into(destinations, options); });
  return nb::list(nb::make_tuple(to_list(left.missing, to_str), to_list(left.unexpected, to_str)));
}

}  // namespace

std::string to_name(nb::handle object, std::string_view what) {
  if (!nb::isinstance<nb::str>(object)) wrong_type(std::string(what) + " must be a str", object);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

std::optional<std::vector<std::string>> to_names(nb::handle names) {
  if (names.is_none()) return {};
  std::vector<std::string> list;
  for (const nb::handle name : names) list.push_back(to_name(name));
  return list;
}

tensors::DTypes to_dtypes(nb::handle object) {
  if (object.is_none()) return {};
  if (!nb::isinstance<nb::dict>(object)) return to_dtype(object);
  std::map<std::string, DType> by_name;
  for (const auto [name, dtype] : nb::borrow<nb::dict>(object)) {
    if (!dtype.is_none()) by_name[to_name(name)] = to_dtype(dtype);
  }
  return by_name;
}

tensors::LoadOptions to_load_options(const TensorMaker& maker, nb::handle names, const Rows& slices,
                                     nb::handle dtype, nb::handle after) {
  tensors::LoadOptions options = {.device = maker.framework().place(),
                                  .names = to_names(names),
                                  .dtype = to_dtypes(dtype),
                                  .after = maker.framework().after(after)};
  for (const nb::handle row : slices) options.slices[to_name(row[0])] = to_slices(row[1]);
  return options;
}

std::vector<tensors::Destination> to_destinations(const Rows& rows, GivenTensors& given) {
  std::vector<tensors::Destination> destinations;
  for (const nb::handle row : rows) {
    const std::string name = to_name(row[0]);
    destinations.push_back({name, given.take(name, row[1]), to_slices(row[2])});
  }
  return destinations;
}

Rows to_rows(const tensors::Info& info) {
  const auto describe = [](const tensors::TensorInfo& tensor) {
    const nb::tuple shape(to_list(tensor.shape, std::identity()));
    const std::string dtype = tensor.unknown_dtype.value_or(std::string(tensor.dtype.name()));
    return nb::make_tuple(to_str(tensor.name), to_str(dtype), shape, tensor.file, tensor.offset,
                          tensor.nbytes);
  };
  const auto pair = [](const auto& item) {
    return nb::make_tuple(to_str(item.first), to_str(item.second));
  };
  const nb::object metadata =
      info.has_metadata ? nb::object(to_list(info.metadata, pair)) : nb::none();
  return nb::list(
      nb::make_tuple(to_list(info.files, to_file_name), metadata, to_list(info.tensors, describe)));
}

void bind_checkpoint(nb::module_& module) {
  nb::class_<tensors::Checkpoint>(module, "Checkpoint", "Files whose headers have been read.")
      .def(
          "info", [](const tensors::Checkpoint& self) { return to_rows(self.info()); },
          "The files, the metadata and the tensors.")
      .def("load_into", fill_destinations, "destinations"_a, "strict"_a, "cast"_a, "after"_a.none(),
           "progress"_a.none(),
           "Fill the destinations, and return the missing and the unexpected names.");
  nb::class_<Loading>(module, "CheckpointLoading", "One load or iteration, for one thread.")
      .def(nb::init<PlaceArg, FrameworkArg, AnyArg, const Rows&, AnyArg, AfterArg, AnyArg>(),
           "device"_a.none(), "framework"_a.none(), "names"_a.none(), "slices"_a, "dtype"_a.none(),
           "after"_a.none(), "progress"_a.none(), "Take the arguments.")
      .def("load", &Loading::load, "checkpoint"_a, "All the pairs of a name and a tensor.")
      .def("iterate", &Loading::iterate, "checkpoint"_a, "read_ahead_bytes"_a, "Check the names.")
      .def("next", &Loading::next, "The next pair, or None.")
      .def("close", &Loading::close, "Stop reading ahead.");
  nb::class_<TensorReader>(module, "TensorReader", "Gives tensors by name, to any thread.")
      .def(nb::init<const tensors::Checkpoint&, PlaceArg, FrameworkArg, CountArg>(), "checkpoint"_a,
           "device"_a.none(), "framework"_a.none(), "read_ahead_bytes"_a, "Read nothing yet.")
      .def("expect", &TensorReader::expect, "rows"_a, "Start on rows of name, dtype and slices.")
      .def("take", &TensorReader::take, "name"_a.none(), "dtype"_a.none(), "slices"_a.none(),
           "Wait for a tensor.")
      .def_prop_ro("is_on_gpu", &TensorReader::is_on_gpu, "Whether its tensors are.")
      .def("close", &TensorReader::close, "Stop reading ahead.");
  bind_load_plan(module);
  module.attr("SAFETENSORS_READ_AHEAD") = tensors::default_read_ahead_bytes;
}

}  // namespace headrace::python
