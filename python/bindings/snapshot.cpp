#include "snapshot.hpp"

#include <algorithm>

#include "framework.hpp"
#include "headrace/error.hpp"
#include "interpreter.hpp"
#include "protocols.hpp"

namespace headrace::python {
namespace {

HEADRACE_PARAMETER(StreamRowsArg, "collections.abc.Sequence[tuple[int, int]]");
HEADRACE_PARAMETER(RangesArg, "collections.abc.Sequence[tuple[int, int]]");
HEADRACE_PARAMETER(StoragesArg, "collections.abc.Sequence[typing.Any]");
HEADRACE_PARAMETER(AllocateArg, "collections.abc.Callable[[int, int], object]");

/// Asks a framework, whose pool may hold most of the GPU's memory.
class FrameworkAllocator final : public Allocator {
 public:
  explicit FrameworkAllocator(nb::handle function) noexcept : function_(function) {}

  Span allocate(std::size_t size, const Place& place) override {
    const Context context = place.context.value();
    const Span pooled = context == context.device().context() ? ask(size, context) : Span();
    return pooled.size() != 0 ? pooled : default_allocator().allocate(size, place);
  }

 private:
  Span ask(std::size_t size, Context context) const {
    const int device = context.device().number();
    return in_python([&] {
      const nb::object array = call_function(function_, nb::make_tuple(device, size));
      return array.is_none() ? Span() : take_memory(array, {.use = Use::destination}).owned();
    });
  }

  nb::handle function_;
};

/// Far quicker than through a tensor, which a state's thousands of storages make worth while.
void add_storage(HeldSnapshot& snapshot, nb::handle storage, nb::handle range) {
  static const nb::handle is_cuda = intern("is_cuda");
  struct Kept {
    nb::object storage;
    KeptBlock block;
  };
  const TorchBlock block(storage);
  auto kept = std::make_unique<Kept>(Kept{nb::borrow(storage), KeptBlock(storage)});
  // Those calls may have let another thread run.
  if (!kept->block.keeps(block.start()) && !block.is_current()) refuse_moved_block();
  Span span = make_span(block.start(), block.size(), nb::getattr(storage, is_cuda).is(Py_True),
                        /*read_only=*/true);
  if (range.is_valid()) {
    const std::uint64_t offset = to_count(range[0], "an offset");
    const std::uint64_t size = to_count(range[1], "a size");
    if (offset + size > span.size()) {
      throw InvalidArgument("a tensor has elements but no memory for them: its storage was freed");
    }
    span = span.subspan(offset, size);
  }
  snapshot.add(span, Hold(kept.release(), [](void* held) { delete static_cast<Kept*>(held); }));
}

HeldSnapshot snapshot_of_storages(StoragesArg storages, RangesArg ranges) {
  HeldSnapshot snapshot;
  std::size_t number = 0;
  for (const nb::handle storage : storages) {
    const nb::object range = ranges.is_none() ? nb::object() : nb::object(ranges[number++]);
    add_storage(snapshot, storage, range);
  }
  return snapshot;
}

nb::typed<nb::list, Buffer> snapshot_buffers(const HeldSnapshot& self) {
  nb::list buffers;
  for (const Span& copy : self.taken().copies()) buffers.append(Buffer::view(copy));
  return buffers;
}

}  // namespace

HeldSnapshot::HeldSnapshot() : gpu_holds_(share(std::vector<Hold>())) {}

// The GPU's sources have one owner, so that another thread takes the GIL once to drop them all.
void HeldSnapshot::add(const Span& source, Hold hold) {
  const bool on_gpu = source.context().has_value();
  (on_gpu ? *gpu_holds_ : host_holds_).push_back(std::move(hold));
  sources_.push_back(on_gpu ? source.with_owner(gpu_holds_) : source);
  nbytes_ += source.size();
}

void HeldSnapshot::follow(const After& producers) {
  producers_ = producers.streams();
  if (!producers.is_default()) return;
  for (const Span& source : sources_) {
    const std::optional<Context> context = source.context();
    if (context && std::ranges::find(producers_, *context, &Stream::context) == producers_.end()) {
      producers_.push_back(Stream::legacy(*context));
    }
  }
}

void HeldSnapshot::take(nb::handle current_streams, nb::handle stream, nb::handle allocate,
                        bool at_once) {
  if (snapshot_) throw InvalidArgument("the snapshot has been taken");
  FrameworkAllocator allocator(allocate);
  SnapshotOptions options = {.through_device = !allocate.is_none(), .device_allocator = &allocator};
  if (!stream.is_none()) options.streams.push_back(to_stream(stream));
  for (const nb::handle row : current_streams) {
    const Context context =
        blocking([device = nb::cast<int>(row[0])] { return Device(device).context(); });
    options.streams.push_back(to_stream(to_count(row[1], "a stream's handle"), context));
  }
  options.streams.insert(options.streams.end(), producers_.begin(), producers_.end());
  blocking([&] { snapshot_.emplace(sources_, options); });
  if (at_once) {
    blocking([&] { snapshot_->future().wait(); });
    gpu_holds_->clear();
  }
  sources_.clear();
  host_holds_.clear();
  gpu_holds_.reset();
  producers_.clear();
}

const Snapshot& HeldSnapshot::taken() const {
  if (!snapshot_) throw InvalidArgument("the snapshot has not been taken");
  return *snapshot_;
}

void HeldSnapshot::wait() const {
  blocking([&future = taken().future()] { future.result(); });
}

void bind_snapshot(nb::module_& module) {
  nb::class_<HeldSnapshot>(module, "Snapshot", "Some memory, and then its copies on the host.")
      .def_static("of_storages", snapshot_of_storages, "storages"_a, "ranges"_a = nb::none(),
                  "Of torch's storages, or of the bytes at an offset and of a size in each.")
      .def_prop_ro("nbytes", &HeldSnapshot::nbytes, "The sum of the sources' sizes.")
      .def(
          "take",
          [](HeldSnapshot& self, StreamRowsArg current_streams, StreamArg stream,
             AllocateArg allocate,
             bool at_once) { self.take(current_streams, stream, allocate, at_once); },
          "current_streams"_a, "stream"_a.none(), "allocate"_a.none(), "at_once"_a,
          "Copy the sources as they are now in the streams, given by device and handle.\n\n"
          "With `allocate`, they go through the memory that it gives for a device and a size, or\n"
          "through the driver's if it gives None. `at_once` waits, and lets go of every source.")
      .def("wait", &HeldSnapshot::wait, "Wait until the copies are whole, or raise their failure.")
      .def(
          "done", [](const HeldSnapshot& self) { return self.taken().future().done(); },
          "Whether `wait` would return at once.")
      .def("buffers", snapshot_buffers, "The copies, as bytes. This does not wait for them.");
  module.def(
      "is_pageable",
      [](std::uintptr_t address) {
        return make_span(address, 1, /*cuda=*/false, /*read_only=*/true).kind() ==
               MemoryKind::pageable;
      },
      "address"_a, "Whether the memory there is the host's, and neither pinned nor managed.");
  module.def(
      "release_snapshot_memory",
      [] {
        return blocking([] {
          const std::size_t bytes = Snapshot::idle_bytes();
          Snapshot::release_memory();
          return bytes;
        });
      },
      "Free the host memory that is kept for the next `save_async`, and return its size.\n\n"
      "Saves that are still being written keep theirs. Unpinning waits for running kernels.");
}

}  // namespace headrace::python
