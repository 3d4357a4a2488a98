#include "memory.hpp"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "protocols.hpp"

namespace headrace::python {
namespace {

/// What can be known of an array from its type alone.
struct Producer {
  Family family = Family::other;
  const dlpack::ExchangeApi* api = nullptr;
  nb::object cupy_stream_getter;
};

Family family_of(nb::handle type) {
  for (const nb::handle base : nb::tuple(type.attr("__mro__"))) {
    const std::string package = package_of(base);
    const std::string name = to_text(base.attr("__name__"));
    if (package == "torch" && name == "Tensor") return Family::torch;
    if (package == "cupy" && name == "ndarray") return Family::cupy;
    if (package == "headrace" && to_text(base.attr("__module__")) == "headrace.vector") {
      return Family::numpy;
    }
    if (package == "jax" || package == "jaxlib") return Family::jax;
    // Numba's managed arrays are NumPy arrays that also have a stream.
    if (package == "numpy" && name == "ndarray" && !nb::hasattr(type, "__cuda_array_interface__")) {
      return Family::numpy;
    }
  }
  return Family::other;
}

const dlpack::ExchangeApi* exchange_api_of(nb::handle type) {
  const nb::object capsule = find_attribute(type, "__dlpack_c_exchange_api__");
  const char* name = dlpack::ExchangeApi::capsule_name;
  if (PyCapsule_IsValid(capsule.ptr(), name) == 0) return nullptr;
  const auto* api = static_cast<dlpack::ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), name));
  while (api != nullptr && api->version.major != dlpack::version.major) api = api->older;
  return api;
}

Producer producer_of(nb::handle type) {
  // Entries keep their types, whose addresses could otherwise be reused.
  using Cache = std::unordered_map<PyObject*, std::pair<Producer, nb::object>>;
  constexpr std::size_t limit = 256;
  static Cache& cache = *new Cache;

  if (const auto found = cache.find(type.ptr()); found != cache.end()) return found->second.first;
  Producer producer = {family_of(type), exchange_api_of(type), {}};
  if (producer.family == Family::cupy) producer.cupy_stream_getter = cupy_stream_getter(type);
  const Cache dropped = cache.size() < limit ? Cache() : std::exchange(cache, {});
  cache.try_emplace(type.ptr(), producer, nb::borrow(type));
  return producer;
}

Memory take_own(nb::handle object, const Request& request) {
  const Buffer& buffer = nb::cast<const Buffer&>(object);
  if (request.layout != nullptr) *request.layout = {buffer.shape(), buffer.dtype()};
  const std::optional<Context> context = buffer.span().context();
  if (request.ordering != nullptr && context) request.ordering->add_legacy_stream(*context);
  // The span and not the object, so that `close` knows of it.
  const auto release = [](void* held) { delete static_cast<Span*>(held); };
  return {buffer.span().with_owner({}), Hold(new Span(buffer.span()), release)};
}

Memory take_any(nb::handle object, const Request& request) {
  static const nb::handle dlpack_name = intern("__dlpack__");
  static const nb::handle interface_name = intern("__cuda_array_interface__");

  if (nb::isinstance<Buffer>(object)) return take_own(object, request);
  const auto [family, api, stream_getter] = producer_of(object.type());
  if (family == Family::jax && request.use == Use::destination) {
    refuse(request, "is a JAX array, which is read-only: JAX assumes that its arrays never change");
  }
  // NumPy's DLPack lacks dates, structures and foreign byte orders; its buffers have them all.
  if (family == Family::numpy) return take_buffer(object, family, request);
  if (family == Family::cupy) return take_cupy(object, stream_getter, request);
  // A JAX array becomes ready on no stream that could be called current.
  if (api != nullptr && family != Family::jax) return take_exchanged(object, family, *api, request);
  if (find_attribute(object, dlpack_name).is_valid()) return take_dlpack(object, family, request);
  if (const nb::object interface = find_attribute(object, interface_name); interface.is_valid()) {
    return take_array_interface(object, interface, request);
  }
  if (PyObject_CheckBuffer(object.ptr()) != 0) return take_buffer(object, family, request);
  wrong_type("memory must offer DLPack, __cuda_array_interface__ or the buffer protocol", object);
}

/// Whether the elements follow each other with the last index fastest, or else the first.
bool is_dense(const Geometry& geometry, bool row_major) {
  const std::size_t rank = geometry.shape.size();
  std::int64_t expected = geometry.unit;
  for (std::size_t step = 0; step < rank; ++step) {
    const std::size_t axis = row_major ? rank - 1 - step : step;
    if (geometry.shape[axis] != 1 && geometry.strides[axis] != expected) return false;
    expected *= geometry.shape[axis];
  }
  return true;
}

/// The elements from the first to the last, with the gaps.
std::uint64_t measure_strided(const Geometry& geometry, const Request& request) {
  std::uint64_t reach = 1;
  for (std::size_t axis = 0; axis < geometry.shape.size(); ++axis) {
    const std::int64_t stride = geometry.shape[axis] == 1 ? 0 : geometry.strides[axis];
    if (stride < 0 || geometry.unit == 0 || stride % geometry.unit != 0) {
      refuse(request, "is reversed, or has strides that are not whole elements");
    }
    if (request.layout != nullptr) request.layout->strides.push_back(stride / geometry.unit);
    reach += static_cast<std::uint64_t>(geometry.shape[axis] - 1) *
             static_cast<std::uint64_t>(stride / geometry.unit);
  }
  return reach;
}

}  // namespace

Hold::Hold(nb::handle object) noexcept
    : Hold(object.inc_ref().ptr(), [](void* held) { Py_DECREF(static_cast<PyObject*>(held)); }) {}

Hold::Hold(Hold&& other) noexcept
    : resource_(other.resource_), release_(std::exchange(other.release_, nullptr)) {}

Hold& Hold::operator=(Hold&& other) noexcept {
  std::swap(resource_, other.resource_);
  std::swap(release_, other.release_);
  return *this;
}

Hold::~Hold() {
  if (release_ != nullptr) park_at_exit([this] { release_(resource_); });
}

TorchBlock::TorchBlock(nb::handle storage) : storage_(storage) {
  static const nb::handle data_ptr = intern("data_ptr");
  static const nb::handle nbytes = intern("nbytes");
  start_ = nb::cast<std::uintptr_t>(call_method(storage_, data_ptr));
  size_ = start_ != 0 ? nb::cast<std::size_t>(call_method(storage_, nbytes)) : 0;
}

bool TorchBlock::covers(const Span& span) const noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(span.data());
  return address >= start_ && address - start_ + span.size() <= size_;
}

Span Memory::owned() && { return span.with_owner(share(std::move(hold))); }

Memory take_memory(nb::handle object, const Request& request) {
  Memory memory = take_any(object, request);
  if (request.use == Use::destination && memory.span.read_only()) refuse(request, "is read-only");
  return memory;
}

std::size_t measure(const Geometry& geometry, const Request& request) {
  if (request.layout != nullptr) {
    request.layout->shape.assign(geometry.shape.begin(), geometry.shape.end());
  }
  if (std::ranges::find(geometry.shape, 0) != geometry.shape.end()) return 0;
  std::uint64_t bits = geometry.element_bits;
  for (const std::int64_t extent : geometry.shape) {
    if (extent < 0 || __builtin_mul_overflow(bits, extent, &bits)) {
      refuse(request, "has an impossible shape");
    }
  }
  if (geometry.strides != nullptr && !is_dense(geometry, true)) {
    if (request.any_strides) {
      bits = measure_strided(geometry, request) * geometry.element_bits;
    } else if (!is_dense(geometry, false)) {
      refuse(request, "is not contiguous: a strided, reversed or broadcast array must be copied");
    }
    if (request.layout != nullptr) request.layout->row_major = false;
    if (request.column_major != nullptr) *request.column_major = is_dense(geometry, false);
  }
  return bits / 8 + (bits % 8 != 0 ? 1 : 0);
}

Span make_span(std::uintptr_t address, std::size_t size, bool cuda, bool read_only) {
  void* data = reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
  if (data == nullptr && size != 0) throw InvalidArgument("the array has elements but no memory");
  Span span = size == 0 ? Span() : cuda ? Span::from_cuda(data, size) : Span(data, size);
  return read_only ? span.as_read_only() : span;
}

void refuse(const Request& request, std::string_view problem) {
  throw InvalidArgument((request.use == Use::source ? "the source " : "the destination ") +
                        std::string(problem));
}

}  // namespace headrace::python
