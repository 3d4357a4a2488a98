#include "torch_storage.hpp"

#include <unordered_map>

#include "headrace/error.hpp"
#include "interpreter.hpp"

namespace headrace::python {
namespace {

nb::object detached(nb::handle tensor) {
  static const nb::handle detach = intern("detach");
  return call_method(tensor, detach);
}

/// The newest watcher of each storage, which has put its methods on that.
std::unordered_map<PyObject*, WatchedBlock*>& block_watchers() {
  static auto& all = *new std::unordered_map<PyObject*, WatchedBlock*>;
  return all;
}

WatchedBlock* watcher_of(nb::handle storage) {
  const auto found = block_watchers().find(storage.ptr());
  return found != block_watchers().end() ? found->second : nullptr;
}

nb::dict storage_methods() {
  static constinit LazyImport methods("headrace._torch_storage", "METHODS");
  return nb::borrow<nb::dict>(methods.get());
}

}  // namespace

TorchBlock::TorchBlock(nb::handle storage) : storage_(storage) {
  static const nb::handle data_ptr = intern("data_ptr");
  static const nb::handle nbytes = intern("nbytes");
  start_ = nb::cast<std::uintptr_t>(call_method(storage_, data_ptr));
  size_ = start_ != 0 ? nb::cast<std::size_t>(call_method(storage_, nbytes)) : 0;
}

bool TorchBlock::covers(const Span& span) const noexcept {
  const auto address = reinterpret_cast<std::uintptr_t>(span.data());
  return address >= start_ && address - start_ + span.size() <= size_;
}

std::shared_ptr<const WatchedBlock> WatchedBlock::of(nb::handle tensor, const TorchBlock& block) {
  const auto shared = [&]() -> std::shared_ptr<const WatchedBlock> {
    const WatchedBlock* known = watcher_of(block.storage());
    const bool same = known != nullptr && known->block_ == block && known->fate_ == Fate::in_place;
    return same ? known->weak_from_this().lock() : nullptr;
  };
  if (auto known = shared()) return known;
  const nb::dict methods = storage_methods();
  const auto made = std::make_shared<WatchedBlock>(tensor, block);
  // Those two calls may have let another thread run.
  if (auto known = shared()) return known;

  WatchedBlock*& newest = block_watchers()[block.storage().ptr()];
  if (newest != nullptr && newest->fate_ == Fate::in_place) newest->fate_ = Fate::lost;
  newest = made.get();
  for (const auto [name, function] : methods) {
    nb::setattr(block.storage(), name,
                checked(PyMethod_New(function.ptr(), block.storage().ptr())));
  }
  return made;
}

WatchedBlock::WatchedBlock(nb::handle tensor, const TorchBlock& block)
    : storage_(nb::borrow(block.storage())),
      block_(block),
      alias_(detached(tensor)),
      handle_(alias_),
      storage_size_(handle_.storage_size()),
      address_(handle_.address()) {}

WatchedBlock::~WatchedBlock() {
  if (watcher_of(storage_) != this) return;
  block_watchers().erase(storage_.ptr());
  const nb::error_scope pending;
  for (const auto [name, function] : storage_methods()) {
    if (PyObject_DelAttr(storage_.ptr(), name.ptr()) != 0) PyErr_Clear();
  }
}

bool WatchedBlock::has_its_extent() const noexcept {
  return handle_.storage_size() == storage_size_ && handle_.address() == address_;
}

void WatchedBlock::require(bool to_fill) const {
  if (fate_ == Fate::in_place && has_its_extent()) return;
  // Read again, as the fate is set before the storage changes.
  const Fate now = fate_;
  if (now == Fate::discarded || (now == Fate::replaced && !to_fill)) return;
  refuse_moved_block();
}

void WatchedBlock::set_fate(Fate fate, nb::object keeper) {
  fate_ = fate;
  keeper_ = std::move(keeper);
}

void refuse_moved_block() {
  throw InvalidArgument(
      "the storage of a torch tensor was resized, freed or moved to shared memory while in use");
}

void raise_versions(const nb::tuple& tensors) {
  static constinit LazyImport raiser("headrace._torch_storage", "raise_versions");
  const nb::handle function = raiser.get();
  checked(park_at_exit([&] { return PyObject_CallOneArg(function.ptr(), tensors.ptr()); }));
}

void bind_torch_storage(nb::module_& module) {
  module.def(
      "torch_block_is_watched",
      [](AnyArg storage) {
        const WatchedBlock* watcher = watcher_of(storage);
        return watcher != nullptr && watcher->fate() == WatchedBlock::Fate::in_place;
      },
      "storage"_a);
  module.def(
      "torch_block_set_fate",
      [](AnyArg storage, std::uint8_t fate, AnyArg keeper) {
        WatchedBlock* watcher = watcher_of(storage);
        if (watcher != nullptr) watcher->set_fate(WatchedBlock::Fate{fate}, nb::borrow(keeper));
      },
      "storage"_a, "fate"_a, "keeper"_a.none());
}

}  // namespace headrace::python
