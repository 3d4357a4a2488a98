#include "headrace/npy.hpp"

#include <algorithm>

#include "framework.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "location.hpp"
#include "memory.hpp"
#include "slices.hpp"

namespace headrace::python {
namespace {

HEADRACE_PARAMETER(DescrArg, "str");

/// An array that a call reads or fills, with the work that it must wait for.
class HeldArray {
 public:
  HeldArray(nb::handle object, Use use)
      : memory_(take_memory(object, {.use = use, .ordering = &ordering_, .layout = &layout_})),
        after_(ordering_.finish(memory_.span.context())) {}

  const Span& span() const noexcept { return memory_.span; }
  const After& after() const noexcept { return after_; }
  bool row_major() const noexcept { return layout_.row_major; }

  /// `descr`, unless None, is NumPy's word on the type, which may be one that a Buffer lacks.
  npy::View view(nb::handle descr) const {
    if (descr.is_none() && !layout_.dtype) {
      throw InvalidArgument("the format has no type for the array's elements");
    }
    return {span(), layout_.shape, descr.is_none() ? npy::Type(*layout_.dtype) : to_text(descr),
            !row_major()};
  }

 private:
  Layout layout_;
  Ordering ordering_{Py_None};
  Memory memory_;
  const After& after_;
};

/// A file that stays open from reading its header to reading its data.
class StoredArray {
 public:
  StoredArray(const Location& location, const std::optional<npy::Raw>& raw)
      : file_(blocking([&] { return location.open(); })),
        stamp_(blocking([&] { return file_.stamp(); })),
        info_(blocking([&] { return raw ? npy::info(file_, *raw) : npy::info(file_); })) {}

  const File& file() const noexcept { return file_; }
  const npy::Info& info() const noexcept { return info_; }

  /// If `transposed`, the result has its axes in reverse.
  nb::object load(PlaceArg device, FrameworkArg framework, AnyArg wanted, AnyArg dtype,
                  bool transposed) const {
    const Slices slices = to_slices(wanted);
    const Shape shape = shape_taken(slices);
    Framework::Blank blank = {.shape = shape, .dtype = nb::borrow(dtype), .nbytes = info_.itemsize};
    for (const std::int64_t length : shape) blank.nbytes *= static_cast<std::uint64_t>(length);
    if (transposed) std::ranges::reverse(blank.shape);

    const Framework::Arrays arrays = Framework(framework, device).allocate({&blank, 1});
    const npy::Type type = info_.dtype ? npy::Type(*info_.dtype) : info_.native_descr;
    fill({arrays.spans.front(), shape, type, transposed}, slices, arrays.after);
    return arrays.objects.front();
  }

  void load_into(MemoryArg out, DescrArg descr, AnyArg wanted) const {
    const Slices slices = to_slices(wanted);
    const HeldArray array(out, Use::destination);
    fill(array.view(descr), slices, array.after());
  }

 private:
  Shape shape_taken(const Slices& slices) const {
    try {
      return sliced_shape(info_.shape, slices);
    } catch (const InvalidArgument& error) {
      throw InvalidArgument("cannot load '" + file_.location() + "': " + error.what());
    }
  }

  void fill(const npy::View& out, const Slices& slices, const After& after) const {
    blocking([&] {
      npy::load_into(file_, out, {.slices = slices, .info = info_, .after = after});
      file_.require_unchanged(stamp_);
    });
  }

  File file_;
  FileStamp stamp_;
  npy::Info info_;
};

void open_array(StoredArray* self, LocationArg location, const Keywords& keywords, DescrArg type,
                CountArg count, CountArg offset) {
  std::optional<npy::Raw> raw;
  if (!type.is_none()) {
    const std::string text = to_text(type);
    const bool literal = text.starts_with('\'') || text.starts_with('[');
    raw = {.dtype = literal ? npy::Type(text) : DType::parse(text),
           .offset = to_count(offset, "offset")};
    if (!count.is_none()) raw->count = to_count(count, "count");
  }
  new (self) StoredArray(to_location(location, keywords), raw);
}

void save_array(LocationArg location, MemoryArg object, DescrArg descr, const Keywords& keywords) {
  const Location where = to_location(location, keywords);
  const HeldArray array(object, Use::source);
  const npy::View view = array.view(descr);
  blocking([&] { npy::save(where, view, array.after()); });
}

void tofile(LocationArg location, MemoryArg object, const Keywords& keywords) {
  const Location where = to_location(location, keywords);
  const HeldArray array(object, Use::source);
  if (!array.row_major()) throw InvalidArgument("the array must first be copied into C order");
  blocking([&] { npy::tofile(where, array.span(), array.after()); });
}

template <auto Member>
auto field(const StoredArray& self) {
  return self.info().*Member;
}

nb::typed<nb::tuple, nb::int_, nb::ellipsis> stored_shape(const StoredArray& self) {
  nb::list lengths;
  for (const std::int64_t length : self.info().shape) lengths.append(length);
  return nb::tuple(lengths);
}

nb::object stored_dtype(const StoredArray& self) {
  const std::optional<DType> dtype = self.info().dtype;
  return dtype ? nb::object(to_str(dtype->name())) : nb::none();
}

}  // namespace

void bind_npy(nb::module_& module) {
  nb::class_<StoredArray>(module, "StoredArray")
      .def("__init__", open_array, "location"_a, "keywords"_a, "type"_a = nb::none(),
           "count"_a = nb::none(), "offset"_a = 0)
      .def_prop_ro("name",
                   [](const StoredArray& self) { return to_file_name(self.file().location()); })
      .def_prop_ro("version", field<&npy::Info::version>)
      .def_prop_ro("shape", stored_shape)
      .def_prop_ro("dtype", stored_dtype)
      .def_prop_ro("descr", [](const StoredArray& self) { return to_str(self.info().descr); })
      .def_prop_ro("fortran_order", field<&npy::Info::fortran_order>)
      .def_prop_ro("offset", field<&npy::Info::offset>)
      .def_prop_ro("nbytes", field<&npy::Info::nbytes>)
      .def("load", &StoredArray::load, "device"_a, "framework"_a.none(), "slices"_a.none(),
           "dtype"_a, "transposed"_a)
      .def("load_into", &StoredArray::load_into, "out"_a, "descr"_a.none(), "slices"_a.none());
  module.def("npy_save", save_array, "location"_a, "array"_a, "descr"_a.none(), "keywords"_a);
  module.def("npy_tofile", tofile, "location"_a, "array"_a, "keywords"_a);
}

}  // namespace headrace::python
