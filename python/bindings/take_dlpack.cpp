#include <algorithm>
#include <array>

#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "protocols.hpp"

namespace headrace::python {
namespace {

template <class Managed>
Hold hold_tensor(Managed* managed) {
  return {managed, [](void* held) {
            auto* tensor = static_cast<Managed*>(held);
            if (tensor->deleter != nullptr) tensor->deleter(tensor);
          }};
}

/// Takes the tensor out of the capsule, or returns null if it holds another kind.
template <class Managed>
Managed* consume(nb::handle capsule) {
  if (PyCapsule_IsValid(capsule.ptr(), Managed::capsule_name) == 0) return nullptr;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule.ptr(), Managed::capsule_name));
  PyCapsule_SetName(capsule.ptr(), Managed::used_capsule_name);
  return managed;
}

/// Whether the memory is a GPU's. Throws unless it is that or the host's.
bool is_on_gpu(std::int64_t device_type, const Request& request) {
  if (device_type == dlpack::cuda || device_type == dlpack::cuda_managed) return true;
  if (device_type == dlpack::cpu || device_type == dlpack::cuda_host) return false;
  refuse(request, "is on a device of DLPack type " + std::to_string(device_type) +
                      ", which is neither the host nor a CUDA GPU");
}

std::optional<DType> find_dtype(dlpack::DataType type) {
  if (type.lanes != 1) return std::nullopt;
  try {
    return DType::from_dlpack(type.code, type.bits);
  } catch (const InvalidArgument&) {
    return std::nullopt;
  }
}

Span span_of(const dlpack::Tensor& tensor, std::uint64_t flags, const Request& request) {
  const bool on_gpu = is_on_gpu(tensor.device.type, request);
  if ((flags & dlpack::copied_flag) != 0 && request.use == Use::destination) {
    refuse(request, "gave a copy of its memory, so the bytes would never reach it");
  }
  if (tensor.ndim < 0) refuse(request, "has an impossible shape");
  const bool padded = (flags & dlpack::padded_flag) != 0 && tensor.dtype.bits < 8;
  const std::uint64_t lane_bits = padded ? 8 : tensor.dtype.bits;
  const std::size_t size = measure({.shape = {tensor.shape, static_cast<std::size_t>(tensor.ndim)},
                                    .strides = tensor.strides,
                                    .element_bits = lane_bits * tensor.dtype.lanes},
                                   request);
  if (request.layout != nullptr && !padded) request.layout->dtype = find_dtype(tensor.dtype);
  const auto base = reinterpret_cast<std::uintptr_t>(tensor.data);
  return make_span(base == 0 ? 0 : lowest_address(base + tensor.byte_offset, request), size, on_gpu,
                   (flags & (dlpack::read_only_flag | dlpack::copied_flag)) != 0);
}

Memory take(dlpack::Versioned* managed, const Request& request) {
  Hold hold = hold_tensor(managed);
  if (managed->version.major != dlpack::version.major) {
    refuse(request, "uses version " + std::to_string(managed->version.major) + " of DLPack");
  }
  return {span_of(managed->tensor, managed->flags, request), std::move(hold)};
}

Memory take(nb::handle capsule, const Request& request) {
  if (auto* versioned = consume<dlpack::Versioned>(capsule)) return take(versioned, request);
  auto* legacy = consume<dlpack::Legacy>(capsule);
  if (legacy == nullptr) wrong_type("__dlpack__ must return an unused DLPack capsule", capsule);
  Hold hold = hold_tensor(legacy);
  return {span_of(legacy->tensor, 0, request), std::move(hold)};
}

/// torch negates and conjugates lazily, and DLPack shows the memory from before.
void refuse_lazy_view(nb::handle tensor, bool may_be_complex, const Request& request) {
  static const nb::handle is_neg = intern("is_neg");
  static const nb::handle is_conj = intern("is_conj");
  if (call_method(tensor, is_neg).is(nb::handle(Py_True))) {
    refuse(request, "is a negated view, whose memory holds other values: use resolve_neg()");
  }
  if (may_be_complex && call_method(tensor, is_conj).is(nb::handle(Py_True))) {
    refuse(request, "is a conjugate view, whose memory holds other values: use resolve_conj()");
  }
}

/// Returns null, with a Python error set, if the producer raises.
PyObject* request_capsule(nb::handle object, nb::handle stream) {
  static const nb::handle method = intern("__dlpack__");
  static const nb::handle max_version =
      nb::make_tuple(dlpack::version.major, dlpack::version.minor).release();
  static const nb::handle keywords =
      nb::make_tuple(intern("stream"), intern("max_version")).release();
  static const nb::handle legacy_keywords = nb::make_tuple(intern("stream")).release();

  const std::array<PyObject*, 3> arguments = {object.ptr(), stream.ptr(), max_version.ptr()};
  return park_at_exit([&] {
    PyObject* capsule =
        PyObject_VectorcallMethod(method.ptr(), arguments.data(), 1, keywords.ptr());
    if (capsule != nullptr || PyErr_ExceptionMatches(PyExc_TypeError) == 0) return capsule;
    PyErr_Clear();
    return PyObject_VectorcallMethod(method.ptr(), arguments.data(), 1, legacy_keywords.ptr());
  });
}

nb::object cuda_capsule(nb::handle object, Family family, int device, Ordering* ordering) {
  if (ordering != nullptr) {
    const std::uintptr_t consumer = [&] {
      const LeavePython released;
      return ordering->add_consumer_stream(device);
    }();
    return checked(request_capsule(object, nb::int_(consumer)));
  }
  // Producers need not support -1, and JAX would take it for a handle.
  if (family != Family::jax) {
    if (PyObject* capsule = request_capsule(object, nb::int_(dlpack::no_stream))) {
      return nb::steal(capsule);
    }
    if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
    PyErr_Clear();
  }
  return checked(request_capsule(object, nb::none()));
}

void follow_current_stream(const dlpack::ExchangeApi& api, dlpack::Device device, const Span& span,
                           const Request& request) {
  const std::optional<Context> context = span.context();
  if (!context || request.ordering == nullptr) return;
  void* stream = nullptr;
  if (api.current_stream(device.type, device.id, &stream) != 0) throw nb::python_error();
  request.ordering->add_stream(reinterpret_cast<std::uintptr_t>(stream), *context);
}

}  // namespace

Memory take_dlpack(nb::handle object, Family family, const Request& request) {
  static const nb::handle device_method = intern("__dlpack_device__");
  static const nb::handle detach = intern("detach");

  nb::object array = nb::borrow(object);
  if (family == Family::torch) {
    refuse_lazy_view(array, true, request);
    array = call_method(array, detach);  // torch does not export what requires grad.
  }
  const nb::tuple device(call_method(array, device_method));
  if (device.size() != 2) wrong_type("__dlpack_device__ must return a pair", device);
  const std::int64_t device_type = to_integer(device[0]);
  const bool handshake = is_on_gpu(device_type, request) && device_type == dlpack::cuda;

  // Without a stream, the producer puts its work ahead of the legacy stream.
  const nb::object capsule =
      handshake
          ? cuda_capsule(array, family, static_cast<int>(to_integer(device[1])), request.ordering)
          : checked(request_capsule(array, nb::none()));
  Memory memory = take(capsule, request);
  const std::optional<Context> context = memory.span.context();
  if (!handshake && context && request.ordering) request.ordering->add_legacy_stream(*context);
  if (family == Family::jax) memory.span = memory.span.as_read_only();
  memory.own_stream = family != Family::torch;
  return memory;
}

Memory take_exchanged(nb::handle object, Family family, const dlpack::ExchangeApi& api,
                      const Request& request) {
  dlpack::Versioned* managed = nullptr;
  if (park_at_exit([&] { return api.export_tensor(object.ptr(), &managed); }) != 0) {
    throw nb::python_error();
  }
  Memory memory = take(managed, request);
  if (family == Family::torch) {
    refuse_lazy_view(object, managed->tensor.dtype.code == dlpack::complex_code, request);
  }
  follow_current_stream(api, managed->tensor.device, memory.span, request);
  return memory;
}

std::optional<Memory> take_small_tensor(nb::handle object, const dlpack::ExchangeApi& api,
                                        const Request& request) {
  static const nb::handle untyped_storage = intern("untyped_storage");
  if (request.layout != nullptr || api.borrow_tensor == nullptr) return std::nullopt;
  if (!TensorHandle::is_complete()) return std::nullopt;

  dlpack::Tensor tensor = {};
  if (park_at_exit([&] { return api.borrow_tensor(object.ptr(), &tensor); }) != 0) {
    throw nb::python_error();
  }
  Span span = span_of(tensor, 0, request);
  if (span.size() == 0 || span.size() >= least_guarded) return std::nullopt;
  const nb::object storage = call_method(object, untyped_storage);
  KeptBlock kept(storage);
  const TensorHandle handle(object);
  const auto before = static_cast<std::uintptr_t>(handle.storage_offset()) *
                      std::max(tensor.dtype.bits * tensor.dtype.lanes / 8U, 1U);
  const std::uintptr_t start = reinterpret_cast<std::uintptr_t>(span.data()) - before;
  const TorchBlock block(storage, start, static_cast<std::size_t>(handle.storage_size()));
  if (start == 0 || !block.covers(span) || handle.is_negated_or_conjugate()) return std::nullopt;

  if (request.use == Use::destination) handle.raise_version();
  follow_current_stream(api, tensor.device, span, request);
  const Lender lender = {.family = Family::torch, .kind = span.kind(), .array = object};
  Memory memory = {.span = std::move(span),
                   .hold = Hold(storage),
                   .lender = lender,
                   .block = block,
                   .kept = std::move(kept),
                   .use = request.use};
  // The first use of a kind of storage runs Python, and so may have let another thread resize it.
  if (!memory.kept.keeps(start)) memory.require_unmoved();
  return memory;
}

}  // namespace headrace::python
