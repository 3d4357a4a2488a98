#include "headrace/load_plan.hpp"

#include "checkpoint.hpp"
#include "headrace/copy.hpp"
#include "interpreter.hpp"
#include "tensor_maker.hpp"

// The compiled half of `headrace._group`.
namespace headrace::python {
namespace {

using PlanItem = tensors::LoadPlan::Item;

std::vector<std::size_t> to_item_numbers(const Rows& numbers) {
  std::vector<std::size_t> list;
  for (const nb::handle number : numbers) list.push_back(to_count(number, "an item"));
  return list;
}

nb::tuple describe_item(const PlanItem& item) {
  const Placement& at = item.placement;
  const std::optional<Transform::Cast>& cast = item.transform.cast;
  const auto integers = [](const auto& values) { return to_list(values, std::identity()); };
  nb::object types = nb::none();
  if (cast) types = nb::make_tuple(to_str(cast->in_file.name()), to_str(cast->in_memory.name()));
  const nb::tuple move = nb::make_tuple(
      integers(at.shape), at.file_offset, integers(at.file_strides), at.span_offset,
      integers(at.span_strides), item.transform.element_size, types, integers(at.rows));
  return nb::make_tuple(to_str(item.tensor.name), item.entry, item.tensor.file, item.tensor.nbytes,
                        move);
}

/// A plan, and the Python objects whose memory it uses.
class BoundPlan {
 public:
  BoundPlan(const tensors::Checkpoint& checkpoint, PlaceArg device, FrameworkArg framework,
            AnyArg names, const Rows& slices, AnyArg dtype, AfterArg after, bool together)
      : maker_(std::in_place, framework, device) {
    tensors::LoadOptions options = to_load_options(*maker_, names, slices, dtype, after);
    options.factory = maker_->factory(together);
    is_for_gpu_ = options.device.kind == MemoryKind::device;
    blocking([&] { plan_.emplace(checkpoint, options, together); });
  }

  BoundPlan(const tensors::Checkpoint& checkpoint, const Rows& rows, bool strict, bool cast,
            AfterArg after)
      : after_(nb::borrow(after)), given_(std::in_place, Use::destination, after_) {
    const std::vector<tensors::Destination> destinations = to_destinations(rows, *given_);
    for (const tensors::Destination& each : destinations) {
      is_for_gpu_ |= each.view.span.kind() == MemoryKind::device;
    }
    const tensors::LoadIntoOptions options = {
        .strict = strict, .after = given_->after(), .cast = cast};
    blocking([&] { plan_.emplace(checkpoint, destinations, options); });
  }

  BoundPlan(const BoundPlan&) = delete;
  BoundPlan& operator=(const BoundPlan&) = delete;
  ~BoundPlan() {
    uninterrupted([&] { plan_.reset(); });
  }

  bool is_for_gpu() const noexcept { return is_for_gpu_; }

  Rows items() const { return to_list(plan_->items(), describe_item); }

  Rows ties() const {
    return to_list(plan_->ties(), [](const auto& tie) {
      return nb::make_tuple(describe_item(tie.first), describe_item(tie.second));
    });
  }

  Rows unmatched() const {
    const auto& [missing, unexpected] = plan_->unmatched();
    return nb::list(nb::make_tuple(to_list(missing, to_str), to_list(unexpected, to_str)));
  }

  Rows file_versions() const {
    return to_list(plan_->file_versions(), [](const tensors::LoadPlan::FileVersion& file) {
      nb::object identity = nb::none();
      if (file.identity) identity = nb::make_tuple(file.identity->first, file.identity->second);
      return nb::make_tuple(to_file_name(file.name), file.size, to_file_name(file.tag), identity);
    });
  }

  void compare_tie(std::size_t tie) const {
    blocking([&] { plan_->compare_tie(tie); });
  }

  void allocate(const Rows& numbers) {
    const std::vector<std::size_t> items = to_item_numbers(numbers);
    TensorMaker::waiting([&] { plan_->allocate(items); });
  }

  Buffer memory(std::size_t item) const {
    return Buffer::view(plan_->memory(item).with_owner({}).with_guard(nullptr));
  }

  nb::any take(std::size_t item) {
    const tensors::Tensor tensor = plan_->take(item);
    return nb::borrow<nb::any>(maker_.value().object_of(tensor));
  }

  std::size_t read(const Rows& numbers) {
    const std::vector<std::size_t> items = to_item_numbers(numbers);
    return blocking([&] { return plan_->read(items); });
  }

  std::size_t read_ranges(const Rows& rows, MemoryArg out) {
    Memory memory = take_memory(out, {.use = Use::destination});
    std::vector<tensors::LoadPlan::Range> ranges;
    for (const nb::handle row : rows) {
      ranges.push_back(
          {count(row, 0), count(row, 1), memory.span.subspan(count(row, 2), count(row, 3))});
    }
    const std::size_t transfer = blocking([&] { return plan_->read(ranges); });
    holds_[transfer] = std::move(memory.hold);
    return transfer;
  }

  void wait(std::size_t transfer, AnyArg progress) {
    const tensors::OnProgress report = to_progress(progress);
    blocking([&] { plan_->wait(transfer, report); });
    holds_.erase(transfer);
  }

  void copy_from(MemoryArg source, const Rows& rows) const {
    const Memory memory = take_memory(source, {});
    std::vector<Copy> copies;
    for (const nb::handle row : rows) {
      const Span to = plan_->memory(count(row, 0)).with_owner({});
      copies.push_back({to.subspan(count(row, 1), count(row, 3)),
                        memory.span.subspan(count(row, 2), count(row, 3))});
    }
    blocking([&] { headrace::copy(copies, After::ready()); });
  }

  void require_unchanged() const {
    blocking([&] { plan_->require_unchanged(); });
  }

  Rows unchecked(std::size_t file) const {
    const auto [check, sums] = blocking([&] { return plan_->unchecked(file); });
    const auto row = [](const auto& sum) { return nb::make_tuple(sum.start, sum.end, sum.crc); };
    return nb::list(nb::make_tuple(to_file_name(check), to_list(sums, row)));
  }

  void adopt(std::size_t file, const Rows& rows) const {
    std::vector<tensors::LoadPlan::Unchecked::Sum> sums;
    for (const nb::handle row : rows) {
      sums.push_back({count(row, 0), count(row, 1), nb::cast<std::uint64_t>(row[2])});
    }
    blocking([&] { plan_->adopt(file, sums); });
  }

  void check(std::size_t file) const {
    blocking([&] { plan_->check(file); });
  }

  void forget_reads(std::size_t file) const {
    blocking([&] { plan_->forget_reads(file); });
  }

  void stop() {
    uninterrupted([&] { plan_->stop(); });
    holds_.clear();
  }

 private:
  static std::uint64_t count(nb::handle row, int column) {
    return to_count(nb::object(row[column]), "a field of a range");
  }

  std::optional<TensorMaker> maker_;
  nb::object after_;
  std::optional<GivenTensors> given_;
  std::map<std::size_t, Hold> holds_;
  bool is_for_gpu_ = false;
  std::optional<tensors::LoadPlan> plan_;
};

}  // namespace

void bind_load_plan(nb::module_& module) {
  nb::class_<BoundPlan>(module, "LoadPlan", "A checked load, whose reading the caller directs.")
      .def(nb::init<const tensors::Checkpoint&, PlaceArg, FrameworkArg, AnyArg, const Rows&, AnyArg,
                    AfterArg, bool>(),
           "checkpoint"_a, "device"_a.none(), "framework"_a.none(), "names"_a.none(), "slices"_a,
           "dtype"_a.none(), "after"_a.none(), "together"_a, "Plan a load into new tensors.")
      .def(nb::init<const tensors::Checkpoint&, const Rows&, bool, bool, AfterArg>(),
           "checkpoint"_a, "destinations"_a, "strict"_a, "cast"_a, "after"_a.none(),
           "Plan a load into existing tensors.")
      .def_prop_ro("is_for_gpu", &BoundPlan::is_for_gpu, "Whether any of its memory is a GPU's.")
      .def("items", &BoundPlan::items, "Rows of name, tensor, file, size in memory and move.")
      .def("ties", &BoundPlan::ties, "Pairs of such rows, which have one destination.")
      .def("unmatched", &BoundPlan::unmatched, "The missing and the unexpected names.")
      .def("file_versions", &BoundPlan::file_versions, "Rows of name, size, tag and identity.")
      .def("compare_tie", &BoundPlan::compare_tie, "tie"_a, "Raise if its stored values differ.")
      .def("allocate", &BoundPlan::allocate, "items"_a, "Give these their new memory.")
      .def("memory", &BoundPlan::memory, "item"_a, "Its bytes, borrowed.")
      .def("take", &BoundPlan::take, "item"_a, "Give up a new tensor.")
      .def("read", &BoundPlan::read, "items"_a, "Start a transfer, and return its number.")
      .def("read_ranges", &BoundPlan::read_ranges, "rows"_a, "out"_a,
           "The same, for rows of file, offset in it, offset in `out` and size.")
      .def("wait", &BoundPlan::wait, "transfer"_a, "progress"_a, "Wait for a transfer.")
      .def("copy_from", &BoundPlan::copy_from, "source"_a, "rows"_a,
           "Copy rows of item, offset in it, offset in `source` and size.")
      .def("require_unchanged", &BoundPlan::require_unchanged, "Raise if a file has changed.")
      .def("unchecked", &BoundPlan::unchecked, "file"_a,
           "The kind of its check, and rows of start, end and CRC that are still to be checked.")
      .def("adopt", &BoundPlan::adopt, "file"_a, "rows"_a, "Have its check cover these rows too.")
      .def("check", &BoundPlan::check, "file"_a, "Raise if it does not match its checksum.")
      .def("forget_reads", &BoundPlan::forget_reads, "file"_a, "Another rank has checked them.")
      .def("stop", &BoundPlan::stop, "End all transfers, and free what has not been taken.");
}

}  // namespace headrace::python
