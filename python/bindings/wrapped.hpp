#pragma once

#include <array>
#include <optional>
#include <utility>

#include "convert.hpp"
#include "headrace/event.hpp"
#include "headrace/stream.hpp"
#include "interpreter.hpp"

namespace headrace::python {

/// A Stream or an Event from Python's `wrap`. Its base does not own the handle: whatever needs that
/// beyond a call keeps this object, which can therefore show the garbage collector all that it has.
template <class Base>
class Wrapped : public Base {
 public:
  /// Calls `release` at its end, unless that is None, and keeps `source` until after that.
  Wrapped(Base base, std::optional<Context> context, nb::handle source, nb::handle release)
      : Base(std::move(base)),
        context_(context),
        source_(nb::borrow(source)),
        release_(nb::borrow(release)) {
    if (!release.is_none() && PyCallable_Check(release.ptr()) == 0) {
      wrong_type("release must be callable", release);
    }
  }
  Wrapped(Wrapped&&) noexcept = default;
  ~Wrapped() { call_release(); }

  std::optional<Context> known_context() const noexcept { return context_; }

  static const PyType_Slot* slots() {
    static const std::array<PyType_Slot, 3> all = {{
        {Py_tp_traverse, reinterpret_cast<void*>(traverse)},
        {Py_tp_finalize, reinterpret_cast<void*>(finalize)},
        {0, nullptr},
    }};
    return all.data();
  }

 private:
  static int traverse(PyObject* self, visitproc visit, void* arg) noexcept {
    Py_VISIT(Py_TYPE(self));
    if (!nb::inst_ready(self)) return 0;
    Py_VISIT(nb::inst_ptr<Wrapped>(self)->source_.ptr());
    Py_VISIT(nb::inst_ptr<Wrapped>(self)->release_.ptr());
    return 0;
  }

  // In a cycle, `release` must run before the collector empties the objects that it uses.
  static void finalize(PyObject* self) noexcept {
    if (nb::inst_ready(self)) nb::inst_ptr<Wrapped>(self)->call_release();
  }

  void call_release() noexcept {
    const nb::object release = std::move(release_);
    if (!release.is_valid() || release.is_none()) return;
    const nb::error_scope pending;
    call_and_report(release, nb::tuple());
  }

  std::optional<Context> context_;
  nb::object source_;
  nb::object release_;
};

using WrappedStream = Wrapped<Stream>;
using WrappedEvent = Wrapped<Event>;

}  // namespace headrace::python
