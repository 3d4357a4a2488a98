#include <array>
#include <utility>

#include "exports.hpp"
#include "headrace/buffer_reader.hpp"
#include "headrace/buffer_writer.hpp"
#include "interpreter.hpp"
#include "loan.hpp"
#include "memory.hpp"

// The classes in _buffer_io.py make `io` objects of these.
namespace headrace::python {
namespace {

/// A reader's or writer's lock may be held during a copy, so no call is made with the GIL.
template <class T>
struct Unlocking {
  std::shared_ptr<T> inner;
  std::optional<Context> context;  ///< Of the buffer.
  Span lent;                       ///< The buffer's span if it has a loan, until it is closed.

  /// Throws if torch has taken the buffer's memory away.
  void prepare(Use use) const {
    const Span kept = lent;
    const Loan* loan = Loan::of(kept);
    if (loan == nullptr) return;
    loan->require_memory();
    if (use == Use::destination) note_write(loan->lender());
  }
};

template <class T, class Result, class... Arguments>
auto without_gil(Result (T::*method)(Arguments...) const) {
  return [method](const Unlocking<T>& self, Arguments... arguments) {
    return blocking([&] { return (*self.inner.*method)(arguments...); });
  };
}

template <class T, class Result, class... Arguments>
auto without_gil(Result (T::*method)(Arguments...)) {
  return [method](const Unlocking<T>& self, Arguments... arguments) {
    return blocking([&] { return (*self.inner.*method)(arguments...); });
  };
}

/// Calls `move(span, after)` for an object's memory, which is used as `use` says.
template <class T, class Move>
std::size_t with_memory(MemoryArg object, Use use, const Unlocking<T>& self, Move move) {
  Ordering ordering(Py_None);
  const Memory memory =
      take_memory(object, {.use = use, .ordering = &ordering, .term = Term::one_call});
  // Host memory that is only gathered must not wait for the GPU, and so keeps the default.
  const bool ordered = memory.span.context() || memory.lender.may_have_copies();
  if (self.context && ordered) ordering.add_legacy_stream(*self.context);
  const After after = ordered ? ordering.finish(self.context) : After();
  self.prepare(use == Use::source ? Use::destination : Use::source);
  const std::size_t moved = blocking([&] { return move(memory.span, after); });
  memory.require_unmoved();
  return moved;
}

/// Calls `cut(reader)`, and returns a slice that does not depend on the reader.
template <class Cut>
Buffer slice_from(const Unlocking<BufferReader>& self, Cut cut) {
  const Span kept = self.lent;
  return Loan::derive_beside(kept, blocking([&] { return cut(*self.inner); }));
}

// Whatever uses the memory is a call on the object, which is then no garbage.
template <class T>
int traverse_io(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  PyObject* buffer =
      nb::inst_ready(self) ? Loan::parent_of(nb::inst_ptr<Unlocking<T>>(self)->lent) : nullptr;
  Py_VISIT(buffer);
  return 0;
}

template <class T>
nb::class_<Unlocking<T>> bind_shared(nb::module_& module, const char* name) {
  const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse_io<T>)}, {0, nullptr}}};
  nb::class_<Unlocking<T>> type(module, name, nb::type_slots(slots.data()));
  type.def(
          "__init__",
          [](Unlocking<T>* self, nb::pointer_and_handle<Buffer> given) {
            const Buffer buffer = Loan::derive(given.h, given.p->span(), *given.p);
            const Span& span = buffer.span();
            new (self) Unlocking<T>{share_unlocking<T>(buffer), span.context(),
                                    span.guard() != nullptr ? span : Span()};
          },
          "buffer"_a)
      .def("size", without_gil(&T::size))
      .def("tell", without_gil(&T::tell))
      .def("seek", without_gil(&T::seek), "position"_a)
      .def("close", [](Unlocking<T>& self) {
        blocking([&] { self.inner->close(); });
        const Span last = std::exchange(self.lent, {});
      });
  return type;
}

}  // namespace

void bind_buffer_io(nb::module_& module) {
  using Reader = Unlocking<BufferReader>;
  bind_shared<BufferReader>(module, "BufferReader")
      .def(
          "read_buffer",
          [](const Reader& self, std::size_t size) {
            return slice_from(self, [&](BufferReader& inner) { return inner.read_buffer(size); });
          },
          "size"_a)
      .def(
          "read_buffer_at",
          [](const Reader& self, std::size_t offset, std::size_t size) {
            return slice_from(
                self, [&](BufferReader& inner) { return inner.read_buffer_at(offset, size); });
          },
          "offset"_a, "size"_a)
      .def(
          "read",
          [](const Reader& self, MemoryArg out) {
            return with_memory(out, Use::destination, self,
                               [&](const Span& span, const After& after) {
                                 return self.inner->read(span, after);
                               });
          },
          "out"_a)
      .def(
          "read_at",
          [](const Reader& self, MemoryArg out, CountArg offset) {
            const std::size_t start = to_count(offset, "offset");
            return with_memory(out, Use::destination, self,
                               [&](const Span& span, const After& after) {
                                 return self.inner->read_at(span, start, after);
                               });
          },
          "out"_a, "offset"_a);

  using Writer = Unlocking<BufferWriter>;
  bind_shared<BufferWriter>(module, "BufferWriter")
      .def("buffer_size", without_gil(&BufferWriter::buffer_size))
      .def("set_buffer_size", without_gil(&BufferWriter::set_buffer_size), "size"_a)
      .def("bytes_buffered", without_gil(&BufferWriter::bytes_buffered))
      .def("flush", without_gil(&BufferWriter::flush))
      .def(
          "write",
          [](const Writer& self, MemoryArg data) {
            return with_memory(data, Use::source, self, [&](const Span& span, const After& after) {
              self.inner->write(span, after);
              return span.size();
            });
          },
          "data"_a)
      .def(
          "write_at",
          [](const Writer& self, MemoryArg data, CountArg offset) {
            const std::size_t start = to_count(offset, "offset");
            return with_memory(data, Use::source, self, [&](const Span& span, const After& after) {
              self.inner->write_at(span, start, after);
              return span.size();
            });
          },
          "data"_a, "offset"_a);
}

}  // namespace headrace::python
