#include "lender.hpp"

#include "cuda.hpp"
#include "framework.hpp"
#include "interpreter.hpp"

namespace headrace::python {

void follow_copies(const Lender& lender, Ordering& ordering) {
  static constinit LazyImport streams("headrace._pools", "copying_streams");
  if (!lender.may_have_copies()) return;
  for (const nb::handle row : call_function(streams.get(), nb::make_tuple(lender.array))) {
    const Context context =
        blocking([device = nb::cast<int>(row[0])] { return Device(device).context(); });
    ordering.add_copying_stream(to_count(row[1], "a stream's handle"), context);
  }
}

void note_write(const Lender& lender) {
  if (lender.family == Family::torch) raise_versions(nb::make_tuple(lender.array));
}

void note_stream(std::span<const Lender> lenders, nb::handle given, const Stream& stream) {
  static constinit LazyImport note("headrace._pools", "note_stream");
  nb::list tensors;
  nb::list arrays;
  std::uintptr_t last = 0;
  for (const Lender& lender : lenders) {
    if (!lender.is_pooled()) continue;
    if (lender.block == nullptr) {
      arrays.append(lender.array);
    } else if (std::exchange(last, lender.block->start()) != lender.block->start()) {
      tensors.append(lender.block->alias());
    }
  }
  if (tensors.size() + arrays.size() == 0) return;
  call_function(note.get(), nb::make_tuple(tensors, arrays, given, Stream(stream)));
}

void remember_stream(nb::handle stream, bool is_new) {
  static constinit LazyImport remember("headrace._pools", "remember_stream");
  call_function(remember.get(), nb::make_tuple(stream, is_new));
}

void bind_lender(nb::module_& module) {
  module.def(
      "lasting_stream",
      [](PlaceArg device) {
        const Context context = to_context(device);
        return blocking([&] {
          const auto kept = std::make_shared<Stream>(Stream::create(context));
          // Its own release keeps it for ever, also while the interpreter ends.
          *kept = Stream::wrap(kept->handle(), context, [own = *kept, kept] {});
          return *kept;
        });
      },
      "device"_a, "A new stream that is never destroyed.");
}

}  // namespace headrace::python
