#include "headrace/safetensors.hpp"

#include <deque>

#include "allocation.hpp"
#include "framework.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "location.hpp"
#include "safetensors_arrays.hpp"
#include "slices.hpp"

// The compiled half of `headrace.safetensors`, which brings the arguments into these plain forms.
namespace headrace::python {
namespace {

using Rows = nb::typed<nb::list, nb::any>;

std::string to_name(nb::handle object, std::string_view what = "a tensor's name") {
  if (!nb::isinstance<nb::str>(object)) wrong_type(std::string(what) + " must be a str", object);
  Py_ssize_t size = 0;
  const char* text = PyUnicode_AsUTF8AndSize(object.ptr(), &size);
  if (text == nullptr) throw nb::python_error();
  return {text, static_cast<std::size_t>(size)};
}

std::string to_variant(nb::handle variant) {
  return variant.is_none() ? std::string() : to_name(variant, "variant");
}

template <class Values, class Convert>
nb::list to_list(const Values& values, Convert convert) {
  nb::list list;
  for (const auto& value : values) list.append(convert(value));
  return list;
}

safetensors::Locations to_locations(const nb::list& locations, const nb::dict& keywords) {
  std::vector<Location> list;
  for (const nb::handle location : locations) list.push_back(to_location(location, keywords));
  return list;
}

safetensors::DTypes to_dtypes(nb::handle object) {
  if (object.is_none()) return {};
  if (!nb::isinstance<nb::dict>(object)) return to_dtype(object);
  std::map<std::string, DType> by_name;
  for (const auto [name, dtype] : nb::borrow<nb::dict>(object)) {
    if (!dtype.is_none()) by_name[to_name(name)] = to_dtype(dtype);
  }
  return by_name;
}

/// A framework's own error for want of memory, in the form that an iterator recovers from.
struct FrameworkOutOfMemory : OutOfMemory {
  explicit FrameworkOutOfMemory(nb::python_error& error)
      : OutOfMemory("the framework is out of memory"), cause(share(std::move(error))) {}

  std::shared_ptr<nb::python_error> cause;
};

/// NumPy and CuPy raise a MemoryError, but torch and JAX a RuntimeError.
bool is_out_of_memory(const nb::python_error& error) {
  return error.matches(PyExc_MemoryError) ||
         (error.matches(PyExc_RuntimeError) &&
          to_text(error.value()).find(" memory") != std::string::npos);
}

/// A load's options, and the arrays that the framework has made for it so far.
class Loading {
 public:
  Loading(const Rows& locations, const Keywords& keywords, PlaceArg device, FrameworkArg framework,
          AnyArg names, const Rows& slices, AnyArg dtype, AnyArg variant, AfterArg after,
          AnyArg progress)
      : framework_(framework, device),
        progress_(nb::borrow(progress)),
        locations_(to_locations(locations, keywords)) {
    options_.device = framework_.place();
    options_.progress = to_progress(progress_);
    options_.variant = to_variant(variant);
    options_.dtype = to_dtypes(dtype);
    options_.after = framework_.after(after);
    if (!names.is_none()) {
      options_.names.emplace();
      for (const nb::handle name : names) options_.names->push_back(to_name(name));
    }
    for (const nb::handle row : slices) options_.slices[to_name(row[0])] = to_slices(row[1]);
  }
  Loading(const Loading&) = delete;
  Loading& operator=(const Loading&) = delete;
  ~Loading() { close(); }

  Rows load() {
    use_framework(/*together=*/true);
    return to_list(blocking([&] { return safetensors::load(locations_, options_); }),
                   [&](const safetensors::Tensor& tensor) { return hand_out(tensor); });
  }

  void iterate(CountArg read_ahead_bytes) {
    const std::uint64_t bytes = to_count(read_ahead_bytes, "read_ahead_bytes");
    use_framework(/*together=*/false);
    blocking([&] { iterator_ = safetensors::iterate(locations_, options_, bytes); });
  }

  nb::any next() {
    try {
      const auto tensor = blocking([&] { return iterator_ ? iterator_->next() : std::nullopt; });
      drop_surplus();
      return nb::borrow<nb::any>(tensor ? nb::object(hand_out(*tensor)) : nb::none());
    } catch (const FrameworkOutOfMemory& error) {
      throw nb::python_error(*error.cause);
    }
  }

  void close() {
    uninterrupted([&] { iterator_.reset(); });
    arrays_.clear();
  }

 private:
  struct Array {
    nb::object object;
    std::weak_ptr<const void> wanted;  ///< Expires when the library lets go of its span.
  };

  void drop_surplus() {
    while (!arrays_.empty() && arrays_.back().wanted.expired()) arrays_.pop_back();
  }

  void use_framework(bool together) {
    if (framework_.gives_buffers()) return;
    options_.factory = [this, together](std::span<const safetensors::TensorInfo> tensors) {
      return in_python([&] { return allocate(tensors, together); });
    };
  }

  safetensors::Allocation allocate(std::span<const safetensors::TensorInfo> tensors,
                                   bool together) {
    std::vector<Framework::Blank> blanks;
    for (const safetensors::TensorInfo& tensor : tensors) {
      blanks.push_back({tensor.shape, to_str(tensor.dtype.name()), tensor.nbytes});
    }
    Framework::Arrays made;
    try {
      made = framework_.allocate(blanks, together);
    } catch (nb::python_error& error) {
      if (together || !is_out_of_memory(error)) throw;
      throw FrameworkOutOfMemory(error);
    }
    const Span::Owner wanted = std::make_shared<char>();
    for (Span& span : made.spans) span = span.with_owner(wanted);
    for (nb::object& object : made.objects) arrays_.push_back({std::move(object), wanted});
    return {std::move(made.spans), std::move(made.after)};
  }

  nb::tuple hand_out(const safetensors::Tensor& tensor) {
    if (framework_.gives_buffers()) {
      return nb::make_tuple(to_str(tensor.name), unlocking(tensor.buffer));
    }
    const nb::object array = std::move(arrays_.front().object);
    arrays_.pop_front();
    return nb::make_tuple(to_str(tensor.name), array);
  }

  /// The same buffer, fit to be dropped with the GIL held.
  static Buffer unlocking(const Buffer& buffer) {
    const Span& span = buffer.span();
    if (span.kind() == MemoryKind::pageable) return buffer;
    return Buffer::view(span.with_owner(share_unlocking<Span>(span)), buffer.shape(),
                        buffer.dtype(), buffer.device().context.value());
  }

  Framework framework_;
  nb::object progress_;
  safetensors::Locations locations_;
  safetensors::LoadOptions options_;
  std::deque<Array> arrays_;
  std::optional<safetensors::Iterator> iterator_;
};

Rows info(const Rows& locations, const Keywords& keywords, AnyArg variant) {
  const std::string wanted = to_variant(variant);
  const safetensors::Locations where = to_locations(locations, keywords);
  const safetensors::Info found = blocking([&] { return safetensors::info(where, wanted); });
  const auto describe = [](const safetensors::TensorInfo& tensor) {
    const nb::tuple shape(to_list(tensor.shape, std::identity()));
    const std::string dtype = tensor.unknown_dtype.value_or(std::string(tensor.dtype.name()));
    return nb::make_tuple(to_str(tensor.name), to_str(dtype), shape, tensor.file, tensor.offset,
                          tensor.nbytes);
  };
  const auto pair = [](const auto& item) {
    return nb::make_tuple(to_str(item.first), to_str(item.second));
  };
  return nb::list(nb::make_tuple(to_list(found.files, to_file_name), to_list(found.metadata, pair),
                                 to_list(found.tensors, describe)));
}

Rows load_into(const Rows& locations, const Keywords& keywords, const Rows& rows, bool strict,
               bool cast, AnyArg variant, AfterArg after, AnyArg progress) {
  const safetensors::Locations where = to_locations(locations, keywords);
  GivenTensors given(Use::destination, after);
  std::vector<safetensors::Destination> destinations;
  for (const nb::handle row : rows) {
    const std::string name = to_name(row[0]);
    destinations.push_back({name, given.take(name, row[1]), to_slices(row[2])});
  }
  const safetensors::LoadIntoOptions options = {strict, given.after(), to_progress(progress),
                                                to_variant(variant), cast};
  const auto left = blocking([&] { return safetensors::load_into(where, destinations, options); });
  return nb::list(nb::make_tuple(to_list(left.missing, to_str), to_list(left.unexpected, to_str)));
}

void save_tensors(const Rows& rows, LocationArg location, const Keywords& keywords,
                  const Rows& metadata, CountArg shard_bytes, AfterArg after, AnyArg progress) {
  const Location where = to_location(location, keywords);
  safetensors::SaveOptions options = {.progress = to_progress(progress)};
  if (!shard_bytes.is_none()) options.shard_bytes = to_count(shard_bytes, "shard_bytes");
  for (const nb::handle row : metadata) {
    const std::string key = to_name(row[0], "a key of metadata");
    options.metadata[key] = to_name(row[1], "for the key '" + key + "', a value of metadata");
  }
  GivenTensors given(Use::source, after);
  std::vector<safetensors::NamedView> tensors;
  for (const nb::handle row : rows) {
    const std::string name = to_name(row[0]);
    tensors.push_back({name, given.take(name, row[1])});
  }
  options.after = given.after();
  blocking([&] { safetensors::save_from(tensors, where, options); });
}

}  // namespace

void bind_safetensors(nb::module_& module) {
  nb::class_<Loading>(module, "SafetensorsLoading", "One load or iteration, for one thread.")
      .def(nb::init<const Rows&, const Keywords&, PlaceArg, FrameworkArg, AnyArg, const Rows&,
                    AnyArg, AnyArg, AfterArg, AnyArg>(),
           "locations"_a, "keywords"_a, "device"_a.none(), "framework"_a.none(), "names"_a.none(),
           "slices"_a, "dtype"_a.none(), "variant"_a.none(), "after"_a.none(), "progress"_a.none(),
           "Take the arguments.")
      .def("load", &Loading::load, "All the pairs of a name and a tensor.")
      .def("iterate", &Loading::iterate, "read_ahead_bytes"_a, "Check the headers.")
      .def("next", &Loading::next, "The next pair, or None.")
      .def("close", &Loading::close, "Stop reading ahead.");
  module.attr("SAFETENSORS_READ_AHEAD") = safetensors::default_read_ahead_bytes;
  module.def("safetensors_info", info, "locations"_a, "keywords"_a, "variant"_a.none(),
             "The files, the metadata and the tensors.");
  module.def("safetensors_load_into", load_into, "locations"_a, "keywords"_a, "destinations"_a,
             "strict"_a, "cast"_a, "variant"_a.none(), "after"_a.none(), "progress"_a.none(),
             "Fill the destinations, and return the missing and the unexpected names.");
  module.def("safetensors_save", save_tensors, "tensors"_a, "location"_a, "keywords"_a,
             "metadata"_a, "shard_bytes"_a.none(), "after"_a.none(), "progress"_a.none(),
             "Write a checkpoint.");
}

}  // namespace headrace::python
