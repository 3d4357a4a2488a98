#pragma once

#include <cstddef>
#include <memory>
#include <unordered_map>

#include "framework.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"

namespace headrace::python {

/// Has a framework allocate a checkpoint's tensors. It keeps each array for as long as the library
/// keeps its span. Use it with the GIL held.
class TensorMaker {
 public:
  /// `opaque` is a NumPy type that no DType describes. Each tensor is then an array of it, whose
  /// last axis counts the bytes of an element.
  TensorMaker(nb::handle framework, nb::handle device, nb::object opaque = {})
      : state_(share(State{Framework(framework, device), std::move(opaque)})) {}

  const Framework& framework() const noexcept { return state_->framework; }
  /// Empty where the library makes Buffers. `together` is as in `Framework::allocate`.
  tensors::Factory factory(bool together) const;
  /// The framework's array, or a Buffer, for what was loaded with that factory.
  nb::object object_of(const tensors::Tensor& tensor) const;

  /// As `blocking`, for a call that uses such a factory.
  template <class Call>
  static decltype(auto) waiting(Call call) {
    try {
      return blocking(call);
    } catch (const Raised& error) {
      throw nb::python_error(*error.cause);
    }
  }

 private:
  struct State {
    Framework framework;
    nb::object opaque;
    std::unordered_map<const std::byte*, nb::object> arrays = {};  ///< By their addresses.

    Framework::Blank blank_of(const Shape& shape, DType dtype, std::uint64_t nbytes) const;
  };
  class Kept;

  struct Raised {
    std::shared_ptr<nb::python_error> cause;
  };
  /// A framework's own error, as one of the library's that reading ahead recovers from.
  template <class Error>
  struct RaisedAs : Error, Raised {
    explicit RaisedAs(nb::python_error& error)
        : Error("the framework cannot allocate a tensor"), Raised{share(std::move(error))} {}
  };

  static tensors::Allocation allocate(const std::shared_ptr<State>& state,
                                      std::span<const tensors::TensorInfo> parts, bool together);

  std::shared_ptr<State> state_;
};

}  // namespace headrace::python
