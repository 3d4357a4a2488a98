#pragma once

#include <string>
#include <utility>
#include <vector>

#include "headrace/safetensors.hpp"
#include "memory.hpp"

namespace headrace::python {

/// The caller's tensors during one call. Use and drop it with the GIL held.
class GivenTensors {
 public:
  /// `after` must outlive this.
  GivenTensors(Use use, nb::handle after) noexcept : use_(use), ordering_(after) {}

  /// The view is good for as long as this lives. Errors name the tensor.
  safetensors::View take(const std::string& name, nb::handle object);
  /// Call it once.
  const After& after() { return ordering_.finish(context_); }
  /// What keeps each tensor's memory, in the order in which they were taken.
  std::vector<Hold> release_holds() noexcept { return std::move(holds_); }

 private:
  safetensors::View take(nb::handle object);
  void order(nb::handle object, const Memory& memory);

  Use use_;
  Ordering ordering_;
  std::vector<Hold> holds_;
  /// The types whose arrays share a current stream, where that has been asked for.
  std::vector<std::pair<PyObject*, Context>> asked_;
  std::optional<Context> context_;
};

}  // namespace headrace::python
