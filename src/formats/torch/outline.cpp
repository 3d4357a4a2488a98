#include "formats/torch/outline.hpp"

#include <algorithm>
#include <set>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "base/bytes.hpp"
#include "formats/messages.hpp"
#include "formats/torch/element_types.hpp"
#include "formats/torch/pickle_graph.hpp"

namespace headrace::torch {
namespace {

constexpr std::string_view rebuild_typed = "torch._utils\n_rebuild_tensor_v2";
constexpr std::string_view rebuild_untyped = "torch._utils\n_rebuild_tensor_v3";
constexpr std::string_view rebuild_parameter = "torch._utils\n_rebuild_parameter";
constexpr std::string_view ordered_dict = "collections\nOrderedDict";

// torch's restricted unpickler has no instructions of later ones.
constexpr unsigned newest_protocol = 3;
// A pickle can use one long text very many times, so what is copied for each use is short.
constexpr std::size_t longest_label = 256;

/// The bytes of a tensor's values. Throws unless it lies within its storage.
std::uint64_t checked_size(const PlainTensor& tensor, std::int64_t first,
                           const NamedStorage& storage) {
  const std::uint64_t element = tensor.dtype.bits() / 8;
  const bool is_empty = std::ranges::count(tensor.shape, 0) != 0;
  std::int64_t last = first;
  auto nbytes = static_cast<std::int64_t>(is_empty ? 0 : element);
  bool is_wrong = first < 0;
  for (std::size_t axis = 0; axis < tensor.shape.size() && !is_wrong; ++axis) {
    std::int64_t reach = 0;
    is_wrong = tensor.shape[axis] < 0 || tensor.strides[axis] < 0 ||
               __builtin_mul_overflow(tensor.shape[axis] - 1, tensor.strides[axis], &reach) ||
               __builtin_add_overflow(last, reach, &last) ||
               __builtin_mul_overflow(nbytes, tensor.shape[axis], &nbytes);
  }
  const std::uint64_t room = storage.nbytes.value_or(0);
  if (is_wrong || (!is_empty && std::cmp_greater_equal(last, room / element))) {
    base::fail(
        "a tensor of {}, with the shape {}, the strides {} and the offset {}, does not fit into "
        "the {} bytes of storage {}",
        tensor.dtype.name(), formats::describe(tensor.shape), formats::describe(tensor.strides),
        first, room, formats::quote(storage.key));
  }
  return static_cast<std::uint64_t>(nbytes);
}

class Outliner {
 public:
  explicit Outliner(const PickleGraph& graph) : graph_(graph) {}

  std::optional<Outline> run() && {
    std::set<std::string_view> globals;
    // Every node comes after those that it was made from.
    for (Id id = 0; id < graph_.nodes().size(); ++id) {
      const Node& node = graph_[id];
      if (node.kind == Kind::global) globals.insert(node.text);
      if (node.kind == Kind::stored && !add_storage(id)) return {};
      if (node.kind == Kind::call && !follow_call(id)) {
        handed_over_.push_back(id);
        is_familiar_ = false;
      }
    }
    outline_.pickle = graph_.trimmed();
    outline_.globals.assign(globals.begin(), globals.end());
    outline_.may_touch_values = hands_over_storage();
    if (is_familiar_ && !outline_.may_touch_values && std::ranges::all_of(globals, is_known)) {
      list_tensors();
    }
    return std::move(outline_);
  }

 private:
  using Id = PickleGraph::Id;
  using Kind = PickleGraph::Kind;
  using Node = PickleGraph::Node;

  static bool is_known(std::string_view global) {
    return global == rebuild_typed || global == rebuild_untyped || global == rebuild_parameter ||
           global == ordered_dict || storage_dtype(global) || tensor_dtype(global);
  }

  std::string_view text_of(Id id, Kind kind) const {
    const Node& node = graph_[id];
    return node.kind == kind && node.text.size() <= longest_label ? node.text : std::string_view();
  }

  /// Its id is ("storage", type, key, device, number of elements).
  bool add_storage(Id id) {
    const Node& tuple = graph_[graph_[id].argument];
    const std::vector<Id>& parts = tuple.items;
    if (tuple.kind != Kind::tuple || parts.size() != 5) return false;
    const std::string_view key = text_of(parts[2], Kind::text);
    const std::string_view device = text_of(parts[3], Kind::text);
    const Node& count = graph_[parts[4]];
    if (text_of(parts[0], Kind::text) != "storage" || key.empty() || device.empty() ||
        count.kind != Kind::integer) {
      return false;
    }

    const std::optional<DType> dtype = storage_dtype(text_of(parts[1], Kind::global));
    NamedStorage storage = {std::string(key), std::string(device), dtype.value_or(DType()), {}};
    std::uint64_t nbytes = 0;
    if (__builtin_mul_overflow(count.number, storage.dtype.bits() / 8, &nbytes)) {
      base::fail("storage {} cannot have {} elements", formats::quote(key), count.number);
    }
    if (dtype) storage.nbytes = nbytes;
    if (!dtype) handed_over_.push_back(id);

    const auto [known, is_new] = by_key_.emplace(key, outline_.storages.size());
    storage_of_[id] = known->second;
    if (is_new) outline_.storages.push_back(storage);
    const NamedStorage& first = outline_.storages[known->second];
    if (first.nbytes != storage.nbytes || (nbytes != 0 && first.dtype != storage.dtype)) {
      base::fail("its pickle gives storage {} two sizes or types", formats::quote(key));
    }
    // An empty storage may have several types, and its tensors are left to torch.
    if (first.dtype != storage.dtype) storage_of_.erase(id);
    return true;
  }

  /// False for a call that may do anything with its arguments.
  bool follow_call(Id id) {
    const Node& call = graph_[id];
    if (graph_[call.argument].kind != Kind::tuple) return false;
    const std::span<const Id> arguments = graph_[call.argument].items;
    const std::string_view callee = text_of(call.callee, Kind::global);
    if (callee == ordered_dict && arguments.empty()) {
      handed_over_.push_back(call.state);
      return true;
    }
    if (call.state != PickleGraph::nothing || !call.items.empty()) return false;
    if (callee == rebuild_parameter && arguments.size() == 3) {
      if (const auto data = plain_.find(arguments[0]); data != plain_.end()) {
        plain_.emplace(id, PlainTensor(data->second));
      }
    } else if ((callee != rebuild_typed && callee != rebuild_untyped) ||
               !add_tensor(id, arguments, callee == rebuild_untyped)) {
      return false;
    }
    handed_over_.insert(handed_over_.end(), arguments.begin() + 1, arguments.end());
    return true;
  }

  /// The arguments are the storage, the offset, the shape, the strides, requires_grad, the hooks,
  /// the dtype if the storage has none, and perhaps flags that change what the values mean.
  bool add_tensor(Id id, std::span<const Id> arguments, bool has_dtype) {
    const std::size_t usual = has_dtype ? 7 : 6;
    if (arguments.size() != usual && arguments.size() != usual + 1) return false;
    const auto index = storage_of_.find(arguments[0]);
    if (index == storage_of_.end()) return false;
    const NamedStorage& storage = outline_.storages[index->second];
    const Node& first = graph_[arguments[1]];
    const std::optional<Shape> shape = graph_.integers(arguments[2]);
    const std::optional<Shape> strides = graph_.integers(arguments[3]);
    const std::optional<DType> dtype =
        has_dtype ? tensor_dtype(text_of(arguments[6], Kind::global)) : storage.dtype;
    if (!storage.nbytes || first.kind != Kind::integer || !shape || !strides || !dtype ||
        shape->size() != strides->size()) {
      return false;
    }

    PlainTensor tensor = {{}, index->second, *dtype, *shape, *strides};
    tensor.nbytes = checked_size(tensor, first.number, storage);
    if (tensor.nbytes != 0) {
      tensor.first = static_cast<std::uint64_t>(first.number) * (dtype->bits() / 8);
    }
    if (arguments.size() == usual) plain_.emplace(id, std::move(tensor));
    return true;
  }

  bool hands_over_storage() {
    std::vector<bool> seen(graph_.nodes().size());
    while (!handed_over_.empty()) {
      const Id id = handed_over_.back();
      handed_over_.pop_back();
      if (seen[id]) continue;
      seen[id] = true;
      const Node& node = graph_[id];
      if (node.kind == Kind::stored) return true;
      handed_over_.insert(handed_over_.end(), {node.callee, node.argument, node.state});
      handed_over_.insert(handed_over_.end(), node.items.begin(), node.items.end());
    }
    return false;
  }

  void list_tensors() {
    if (const auto tensor = plain_.find(graph_.root()); tensor != plain_.end()) {
      outline_.form = Outline::Form::tensor;
      outline_.tensors = {tensor->second};
      return;
    }
    const Node& root = graph_[graph_.root()];
    if (root.kind != Kind::dict && text_of(root.callee, Kind::global) != ordered_dict) return;
    if (root.items.size() % 2 != 0) return;
    std::vector<PlainTensor> tensors;
    std::unordered_set<std::string_view> names;
    for (std::size_t i = 0; i < root.items.size(); i += 2) {
      const Node& name = graph_[root.items[i]];
      const auto tensor = plain_.find(root.items[i + 1]);
      if (name.kind != Kind::text || tensor == plain_.end() || !names.insert(name.text).second)
        return;
      tensors.emplace_back(tensor->second).name = name.text;
    }
    outline_.form = Outline::Form::state_dict;
    outline_.tensors = std::move(tensors);
  }

  const PickleGraph& graph_;
  Outline outline_;
  std::unordered_map<std::string_view, std::size_t> by_key_;
  std::unordered_map<Id, std::size_t> storage_of_;
  std::unordered_map<Id, PlainTensor> plain_;
  std::vector<Id> handed_over_;  ///< To code whose effect on them is not known.
  bool is_familiar_ = true;
};

}  // namespace

std::optional<Outline> outline_of(std::string_view pickle) {
  const PickleGraph graph(pickle);
  if (!graph.is_complete() || graph.protocol() > newest_protocol) return {};
  return Outliner(graph).run();
}

}  // namespace headrace::torch
