#include "tensor_handle.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace headrace::python {
namespace {

/// A reference to an `at::Tensor`, which is one pointer to its implementation.
using TensorReference = void* const*;

struct TorchCalls {
  // From the stable C interface. They leave their result alone if they fail.
  std::int32_t (*storage_size)(TensorReference, std::int64_t*) = nullptr;
  std::int32_t (*storage_offset)(TensorReference, std::int64_t*) = nullptr;
  /// Since torch 2.10. The older call for an address would copy a lazily cloned storage.
  std::int32_t (*const_data)(TensorReference, const void**) = nullptr;
  // From C++, where the name states the parameters: a function that changes is no longer found.
  bool (*is_neg)(TensorReference) = nullptr;
  bool (*is_conj)(TensorReference) = nullptr;
  bool (*is_inference)(TensorReference) = nullptr;
  void (*bump_version)(TensorReference) = nullptr;
  bool complete = false;
};

TorchCalls find_torch_calls() noexcept {
  TorchCalls calls;
  void* library = ::dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  calls.complete = library != nullptr;
  const auto find = [&]<class Function>(Function*& function, const char* name) {
    if (library != nullptr) function = reinterpret_cast<Function*>(::dlsym(library, name));
    if (function == nullptr) calls.complete = false;
  };
  find(calls.storage_size, "aoti_torch_get_storage_size");
  find(calls.storage_offset, "aoti_torch_get_storage_offset");
  find(calls.const_data, "torch_get_const_data_ptr");
  find(calls.is_neg, "_ZN2at6native6is_negERKNS_6TensorE");
  find(calls.is_conj, "_ZN2at6native7is_conjERKNS_6TensorE");
  find(calls.is_inference, "_ZN2at6native12is_inferenceERKNS_6TensorE");
  find(calls.bump_version, "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE");
  return calls;
}

const TorchCalls& torch_calls() noexcept {
  static const TorchCalls calls = find_torch_calls();
  return calls;
}

const TorchCalls& complete_torch_calls() {
  const TorchCalls& calls = torch_calls();
  if (!calls.complete) throw std::logic_error("this torch's library lacks a function");
  return calls;
}

}  // namespace

bool TensorHandle::is_complete() noexcept { return torch_calls().complete; }

TensorHandle::TensorHandle(nb::handle tensor) {
  static const nb::handle cdata = intern("_cdata");
  implementation_ = PyLong_AsVoidPtr(nb::getattr(tensor, cdata).ptr());
  if (implementation_ == nullptr) throw nb::python_error();
}

std::int64_t TensorHandle::storage_size() const noexcept {
  std::int64_t size = 0;
  if (const auto ask = torch_calls().storage_size) ask(&implementation_, &size);
  return size;
}

std::uintptr_t TensorHandle::address() const noexcept {
  const void* data = nullptr;
  if (const auto ask = torch_calls().const_data) ask(&implementation_, &data);
  return reinterpret_cast<std::uintptr_t>(data);
}

std::int64_t TensorHandle::storage_offset() const noexcept {
  std::int64_t offset = 0;
  if (const auto ask = torch_calls().storage_offset) ask(&implementation_, &offset);
  return offset;
}

bool TensorHandle::is_negated_or_conjugate() const {
  const TorchCalls& calls = complete_torch_calls();
  return calls.is_neg(&implementation_) || calls.is_conj(&implementation_);
}

void TensorHandle::raise_version() const {
  const TorchCalls& calls = complete_torch_calls();
  if (!calls.is_inference(&implementation_)) calls.bump_version(&implementation_);
}

}  // namespace headrace::python
