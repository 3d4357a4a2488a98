#include "headrace/batch.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <stdexcept>

#include "future.hpp"
#include "headrace/error.hpp"
#include "integers.hpp"
#include "interpreter.hpp"
#include "location.hpp"
#include "location_list.hpp"
#include "memory.hpp"

namespace headrace::python {
namespace {

HEADRACE_PARAMETER(LocationsArg,
                   "str | bytes | os.PathLike[str] | os.PathLike[bytes] | File | Location | "
                   "collections.abc.Sequence[str | bytes | os.PathLike[str] | os.PathLike[bytes] | "
                   "File | Location]");

/// A batch, with the objects that gave its memory.
class HeldBatch {
 public:
  /// Calls `add(batch, span)`, and keeps the memory if that succeeds.
  template <class Add>
  void add(nb::handle object, Use use, Add add_pieces) {
    Memory memory = take_memory(object, {.use = use, .term = Term::many_transfers});
    if (submitting_ != 0) {
      throw std::runtime_error("a batch cannot be added to while another thread submits it");
    }
    auto& holds = memory.span.kind() == MemoryKind::pageable ? pageable_holds_ : cuda_holds_;
    add_pieces(batch_, memory.span.with_owner(holds));
    holds->push_back(std::move(memory.hold));
    if (memory.block && (blocks_.empty() || blocks_.back() != memory.block)) {
      blocks_.push_back(*memory.block);
    }

    const Lender& lender = memory.lender;
    if (use == Use::destination && lender.family == Family::torch) written_.push_back(lender.array);
    if (lender.is_pooled()) pooled_.push_back(lender);
    // All torch tensors have the same current streams.
    const bool same_copies = lender.family == Family::torch && !pinned_.empty() &&
                             pinned_.back().family == Family::torch;
    if (lender.may_have_copies() && !same_copies) pinned_.push_back(lender);
    if (const std::optional<Context> context = memory.span.context()) {
      context_ = context;
      add_producer(object, memory, *context);
    }
  }

  WatchedFuture submit(NoStream /*none*/, bool allow_short, AfterArg after) {
    WatchedFuture future(start(Ordering(after), {.allow_short = allow_short}));
    remember(future);
    return future;
  }

  WatchedStreamFuture queue(StreamArg given, bool allow_short, AfterArg after) {
    const Stream any = to_stream(given);
    const Stream stream = any.in(context_ ? *context_ : blocking([&] { return any.context(); }));
    WatchedStreamFuture future(
        start(Ordering(after, stream), {.stream = stream, .allow_short = allow_short}), stream,
        given);
    remember(future);
    note_stream(pooled_, given, stream);
    return future;
  }

  /// Shows the garbage collector the arrays, unless a transfer needs them too.
  int traverse(visitproc visit, void* arg) const noexcept {
    const auto ended = [](const auto& future) { return WatchedFuture::has_ended(*future); };
    if (submitting_ != 0 || !std::ranges::all_of(started_, ended)) return 0;
    for (const Holds* holds : {pageable_holds_.get(), cuda_holds_.get()}) {
      for (const Hold& hold : *holds) Py_VISIT(hold.referent());
    }
    for (const nb::object& producer : producers_) Py_VISIT(producer.ptr());
    return 0;
  }

  std::size_t size() const noexcept { return batch_.size(); }
  LocationLists& location_lists() noexcept { return location_lists_; }

 private:
  using Holds = std::vector<Hold>;
  using Source = std::pair<PyObject*, Context>;

  struct Submitting {
    explicit Submitting(int& counter) : count(++counter) {}
    Submitting(const Submitting&) = delete;
    ~Submitting() { --count; }
    int& count;
  };

  void remember(const WatchedFuture& future) {
    while (!started_.empty() && WatchedFuture::has_ended(*started_.front())) started_.pop_front();
    started_.push_back(future.shared());
  }

  void add_producer(nb::handle object, const Memory& memory, Context context) {
    const Source source = {without_wrapper(object).type().ptr(), context};
    // Only the last is compared for an array's own stream, or adding many would be quadratic.
    const bool known = memory.own_stream ? !producers_.empty() && producers_.back().is(object)
                                         : std::ranges::find(shared_, source) != shared_.end();
    if (known) return;
    if (!memory.own_stream) shared_.push_back(source);
    producers_.push_back(nb::borrow(object));
  }

  Future start(Ordering ordering, SubmitOptions options) {
    const Submitting submitting(submitting_);
    for (const TorchBlock& block : blocks_) {
      if (block.is_current()) continue;
      throw InvalidArgument(
          "cannot submit the batch: the storage of a torch tensor in it has been resized, freed or "
          "moved to shared memory since it was added: make a new batch");
    }
    if (ordering.if_automatic() != nullptr) {
      for (const nb::object& producer : producers_)
        take_memory(producer, {.ordering = &ordering, .order = Order::any, .term = Term::one_call});
      for (const Lender& lender : pinned_) follow_copies(lender, ordering);
    }
    options.after = ordering.finish(context_);
    if (!written_.empty()) {
      nb::list tensors;
      for (const nb::handle tensor : written_) tensors.append(tensor);
      raise_versions(nb::tuple(tensors));
    }
    return blocking([&] { return batch_.submit(options); });
  }

  Batch batch_;
  LocationLists location_lists_;
  // An owner for each piece would wait for the GIL once for each. There are two because the library
  // lets go of pageable memory sooner than of the rest.
  std::shared_ptr<Holds> pageable_holds_ = share(Holds());
  std::shared_ptr<Holds> cuda_holds_ = share(Holds());
  // The holds keep what these four point to.
  std::vector<TorchBlock> blocks_;
  std::vector<nb::handle> written_;  // Of torch.
  std::vector<Lender> pooled_;
  std::vector<Lender> pinned_;
  /// The transfers that may still be running.
  std::deque<std::shared_ptr<const Future>> started_;
  /// One array for each stream to ask about at submission.
  std::vector<nb::object> producers_;
  std::vector<Source> shared_;
  std::optional<Context> context_;
  int submitting_ = 0;
};

int traverse_batch(PyObject* self, visitproc visit, void* arg) noexcept {
  Py_VISIT(Py_TYPE(self));
  return nb::inst_ready(self) ? nb::inst_ptr<HeldBatch>(self)->traverse(visit, arg) : 0;
}

using Self = nb::pointer_and_handle<HeldBatch>;
using Chained = nb::handle_t<HeldBatch>;

template <Use use>
Chained add_piece(Self self, LocationArg location, MemoryArg object, CountArg offset,
                  const nb::kwargs& options) {
  const Location where = to_location(location, options);
  const std::uint64_t start = to_count(offset, "offset");
  self.p->add(object, use, [&](Batch& batch, const Span& span) {
    use == Use::destination ? batch.read(where, span, start) : batch.write(where, span, start);
  });
  return self.h;
}

Chained add_tail(Self self, LocationArg location, MemoryArg out, const nb::kwargs& options) {
  const Location where = to_location(location, options);
  self.p->add(out, Use::destination,
              [&](Batch& batch, const Span& span) { batch.read_tail(where, span); });
  return self.h;
}

/// Reads one more column of the table that `offsets` began.
Integers to_column(nb::handle object, const std::string& name, const Integers& offsets) {
  Integers column(object, name);
  if (column.values().size() != offsets.values().size()) {
    throw InvalidArgument(name + " has length " + std::to_string(column.values().size()) +
                          ", but offsets has length " + std::to_string(offsets.values().size()));
  }
  return column;
}

bool is_one_number(nb::handle object) {
  if (PyLong_Check(object.ptr())) return true;
  // An array has `__index__` too, whatever its shape.
  return PyIndex_Check(object.ptr()) != 0 &&
         nb::getattr(object, "ndim", nb::int_(0)).equal(nb::int_(0));
}

template <Use use>
Chained add_ranges(Self self, LocationsArg location, MemoryArg object, IntegersArg offsets,
                   IntegersArg sizes, IntegersArg span_offsets, IntegersArg location_indices,
                   const nb::kwargs& options) {
  const Integers starts(offsets, "offsets");
  Ranges ranges = {.offsets = starts.values()};
  std::deque<Integers> columns;
  const auto column = [&](nb::handle given, const char* name) {
    return columns.emplace_back(to_column(given, name, starts)).values();
  };
  if (is_one_number(sizes)) {
    ranges.size = to_count(sizes, "sizes");
  } else {
    ranges.sizes = column(sizes, "sizes");
  }
  if (!span_offsets.is_none()) {
    ranges.span_offsets = column(span_offsets, use == Use::source ? "data_offsets" : "out_offsets");
  }
  const auto add_to = [&](const auto& where) {
    self.p->add(object, use, [&](Batch& batch, const Span& span) {
      use == Use::destination ? batch.read_ranges(where, span, ranges)
                              : batch.write_ranges(where, span, ranges);
    });
  };
  if (!location_indices.is_none()) {
    ranges.location_indices = column(location_indices, "location_indices");
    add_to(*self.p->location_lists().convert(location, options));
  } else if (is_list_of_locations(location)) {
    throw nb::type_error("a list of locations needs location_indices, one for each range");
  } else {
    add_to(to_location(location, options));
  }
  return self.h;
}

}  // namespace

void bind_batch(nb::module_& module) {
  const std::array<PyType_Slot, 2> slots = {
      {{Py_tp_traverse, reinterpret_cast<void*>(traverse_batch)}, {0, nullptr}}};
  nb::class_<HeldBatch>(
      module, "Batch", nb::type_slots(slots.data()), nb::is_weak_referenceable(),
      "Pieces, each pairing a range of a file with memory, that move as one transfer.\n\n"
      "Pieces move in no order. A location is an open File, or a path or URL that the transfer\n"
      "opens and closes itself; further keywords, such as `route` or `headers`, are `open`'s.\n"
      "Adding returns the batch, and a call that raises adds nothing. A batch keeps its memory\n"
      "alive, and can be added to and submitted again.")
      .def(nb::init<>(), "Make an empty batch.")
      .def("read", add_piece<Use::destination>, "location"_a, "out"_a, "offset"_a = 0, "options"_a,
           "Add a read that fills `out` from byte `offset`.")
      .def("read_tail", add_tail, "location"_a, "out"_a, "options"_a,
           "Add a read that fills `out` with the file's last bytes, such as a footer.")
      .def("read_ranges", add_ranges<Use::destination>, "location"_a, "out"_a, "offsets"_a,
           "sizes"_a, "out_offsets"_a = nb::none(), nb::kw_only(),
           "location_indices"_a = nb::none(), "options"_a,
           "Add a read for each range. All figures are bytes, in integer arrays or sequences.\n\n"
           "The ranges land at `out_offsets`, or else one after another from the start of `out`.\n"
           "`sizes` may be one number for all. With `location_indices`, `location` is a list, and\n"
           "each range is in the location that its index names. Only those are opened.")
      .def("write", add_piece<Use::source>, "location"_a, "data"_a, "offset"_a = 0, "options"_a,
           "Add a write of `data` at byte `offset`. A path is created, and never truncated.")
      .def("write_ranges", add_ranges<Use::source>, "location"_a, "data"_a, "offsets"_a, "sizes"_a,
           "data_offsets"_a = nb::none(), nb::kw_only(), "location_indices"_a = nb::none(),
           "options"_a, "Add a write for each range, as `read_ranges` adds reads.")
      .def("submit", &HeldBatch::submit, "stream"_a = nb::none(), "allow_short"_a = false,
           nb::kw_only(), "after"_a = nb::none(),
           "Start the transfer, after the work now queued on its memory's streams, or `after`.\n\n"
           "Destinations that overlap raise ValueError. A read that passes the end of its file\n"
           "makes the future raise EOFError, unless `allow_short`.")
      .def("submit", &HeldBatch::queue, "stream"_a = nb::none(), "allow_short"_a = false,
           nb::kw_only(), "after"_a = nb::none(),
           "Queue the transfer on `stream`, as `File.read_async` does.\n\n"
           "Paths are opened before it returns, so it raises their errors and EOFError itself.")
      .def("__len__", &HeldBatch::size, "The number of pieces.")
      .def("__repr__", [](const HeldBatch& self) {
        return nb::str("<headrace.Batch pieces={}>").format(self.size());
      });
}

}  // namespace headrace::python
