#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "convert.hpp"
#include "cuda.hpp"
#include "headrace/after.hpp"
#include "headrace/buffer.hpp"
#include "headrace/tensors.hpp"
#include "interpreter.hpp"

namespace headrace::python {

HEADRACE_PARAMETER(FrameworkArg, "str");

/// Calls Python code that may give up the GIL, as allocators and progress bars do.
nb::object call_function(nb::handle function, const nb::tuple& arguments);

/// For a call that comes back to Python on the thread that left it.
template <class Call>
auto in_python(Call call) {
  const EnterPython python;
  if (!python) sleep_forever();
  return call();
}

/// A `progress` argument, which is None or a function that outlives the result.
tensors::OnProgress to_progress(nb::handle function);

/// A loader's `framework` and `device` arguments. Use and drop it with the GIL held.
class Framework {
 public:
  /// A row-major array that is wanted.
  struct Blank {
    Shape shape;
    /// A DType's name. NumPy and CuPy also take any NumPy dtype.
    nb::object dtype;
    std::uint64_t nbytes = 0;
  };

  struct Arrays {
    std::vector<nb::object> objects;
    /// They have no owners, so that no other thread is left holding the arrays after a load.
    std::vector<Span> spans;
    /// Pooled memory may still be in use by what is queued on the framework's current stream.
    After after = After::ready();
  };

  /// `framework` is "numpy", "torch", "cupy", "jax", or None for Buffers. `device` is what
  /// `to_place` takes, or a device of torch, CuPy or JAX. Throws if the two do not go together.
  Framework(nb::handle framework, nb::handle device);

  bool gives_buffers() const noexcept { return !maker_.is_valid(); }
  const Place& place() const noexcept { return place_; }
  /// An `after` argument of a load into new memory.
  After after(nb::handle given) const;

  /// Allocates, without initialising. Nobody may see the arrays until they have been filled.
  /// `together` says that those of earlier calls are all still held.
  Arrays allocate(std::span<const Blank> blanks, bool together = false) const;

 private:
  Place place_;
  nb::object maker_;
};

}  // namespace headrace::python
