#include "headrace/copy.hpp"

#include <array>
#include <utility>

#include "future.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "memory.hpp"

namespace headrace::python {
namespace {

std::optional<Context> context_of(const Span& to, const Span& from) {
  return to.context() ? to.context() : from.context();
}

/// Whether an element has the same place in the memory of both.
bool lie_alike(MemoryArg destination, MemoryArg source) {
  Layout to;
  Layout from;
  take_memory(destination, {.layout = &to, .any_strides = true, .term = Term::one_call});
  take_memory(source, {.layout = &from, .any_strides = true, .term = Term::one_call});
  return to.shape == from.shape && to.strides == from.strides;
}

/// The destination and the source.
std::pair<Memory, Memory> take_both(MemoryArg destination, MemoryArg source, Ordering& ordering,
                                    Term term) {
  bool to_permuted = false;
  bool from_permuted = false;
  const auto request = [&](Use use, bool& permuted) -> Request {
    return {.use = use,
            .ordering = ordering.if_automatic(),
            .order = Order::any,
            .permuted = &permuted,
            .term = term};
  };
  std::pair both = {take_memory(destination, request(Use::destination, to_permuted)),
                    take_memory(source, request(Use::source, from_permuted))};
  if ((to_permuted || from_permuted) && !lie_alike(destination, source)) {
    refuse_order({.use = from_permuted ? Use::source : Use::destination});
  }
  return both;
}

void copy_now(MemoryArg destination, MemoryArg source, const NoStream& /*none*/, AfterArg after) {
  Ordering ordering(after);
  const std::pair both = take_both(destination, source, ordering, Term::one_call);
  const After& wait = ordering.finish(context_of(both.first.span, both.second.span));
  blocking([&] { copy(both.first.span, both.second.span, wait); });
  both.first.require_unmoved();
  both.second.require_unmoved();
}

WatchedStreamFuture queue_copy(MemoryArg destination, MemoryArg source, StreamArg given,
                               AfterArg after) {
  const Stream any = to_stream(given);
  Ordering ordering(after, any);
  std::pair both = take_both(destination, source, ordering, Term::one_transfer);
  const std::array lenders = {both.first.lender, both.second.lender};
  const Span to = std::move(both.first).owned();
  const Span from = std::move(both.second).owned();
  const std::optional<Context> context = context_of(to, from);
  const After& wait = ordering.finish(context);
  const Stream stream = any.in(context ? *context : blocking([&] { return any.context(); }));
  WatchedStreamFuture future(blocking([&] { return copy(to, from, stream, wait); }), stream, given);
  note_stream(lenders, given, stream);
  return future;
}

}  // namespace

void bind_copy(nb::module_& module) {
  module.def("copy", copy_now, "dst"_a, "src"_a, "stream"_a = nb::none(), nb::kw_only(),
             "after"_a = nb::none(),
             "Copy between memory of any two kinds, and return when the bytes have arrived.\n\n"
             "The two must have the same size in bytes, and must not overlap. Both must be\n"
             "row-major, or else have the same shape and strides, without gaps.");
  module.def(
      "copy", queue_copy, "dst"_a, "src"_a, "stream"_a = nb::none(), nb::kw_only(),
      "after"_a = nb::none(),
      "Queue the copy on `stream`, whose later work sees the bytes. The host does not wait.\n\n"
      "Both are kept alive, and `src` must not change until the future is done.");
}

}  // namespace headrace::python
