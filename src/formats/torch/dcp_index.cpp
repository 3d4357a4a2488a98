#include "formats/torch/dcp_index.hpp"

#include <algorithm>
#include <climits>
#include <filesystem>

#include "formats/messages.hpp"
#include "formats/torch/pickle_graph.hpp"

namespace headrace::torch {
namespace {

using Kind = PickleGraph::Kind;

[[noreturn]] void refuse_index() { base::fail("it is not the index of a distributed checkpoint"); }

std::string label_of(const PickleGraph::Node& node) {
  if (node.kind != Kind::text || node.text.size() > PATH_MAX) refuse_index();
  return std::string(node.text);
}

std::uint64_t count_of(const PickleGraph::Node& node) {
  if (node.kind != Kind::integer || node.number < 0) refuse_index();
  return static_cast<std::uint64_t>(node.number);
}

/// `size` is a torch.Size, which is made from one tuple.
std::string suffix_of(const PickleGraph& graph, const PickleGraph::Node& size) {
  const std::vector<PickleGraph::Id>& arguments = graph[size.argument].items;
  const std::optional<Shape> offsets = graph.integers(arguments.empty() ? 0 : arguments.front());
  if (!offsets) refuse_index();
  if (std::ranges::count(*offsets, 0) == std::ssize(*offsets)) return {};
  std::vector<std::string> numbers;
  for (const std::int64_t offset : *offsets) numbers.push_back(std::to_string(offset));
  return base::format("[{}]", base::listed(numbers));
}

void require_within_folder(const std::string& name) {
  const std::filesystem::path path = name;
  if (path.is_absolute() || std::ranges::count(path, "..") != 0) {
    base::fail("it names {}, which is outside its folder", formats::quote(name));
  }
}

}  // namespace

std::vector<IndexedItem> parse_dcp_index(std::string_view pickle) {
  const PickleGraph graph(pickle);
  const PickleGraph::Node& places = graph.attribute(graph.root(), "storage_data");
  if (places.kind != Kind::dict) refuse_index();
  std::vector<IndexedItem> items;
  for (std::size_t i = 0; i < places.items.size(); i += 2) {
    const PickleGraph::Id index = places.items[i];
    const PickleGraph::Id place = places.items[i + 1];
    const PickleGraph::Node& offsets = graph.attribute(index, "offset");
    const bool is_tensor = offsets.kind == Kind::call;
    items.push_back({
        label_of(graph.attribute(index, "fqn")) + (is_tensor ? suffix_of(graph, offsets) : ""),
        label_of(graph.attribute(place, "relative_path")),
        count_of(graph.attribute(place, "offset")),
        count_of(graph.attribute(place, "length")),
        is_tensor && graph.attribute(place, "transform_descriptors").items.empty(),
    });
    require_within_folder(items.back().file);
  }
  return items;
}

}  // namespace headrace::torch
