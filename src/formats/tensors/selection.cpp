#include "formats/tensors/selection.hpp"

#include <algorithm>
#include <set>

#include "formats/tensors/casts.hpp"

namespace headrace::tensors {
namespace {

/// Slices and types may be given for tensors that are not loaded, but not for unknown ones.
void refuse_unknown(const Catalog& catalog, const LoadOptions& options) {
  std::set<std::string_view> unknown;
  for (const auto& [name, slices] : options.slices) unknown.insert(name);
  if (const auto* by_name = std::get_if<std::map<std::string, DType>>(&options.dtype)) {
    for (const auto& [name, dtype] : *by_name) unknown.insert(name);
  }
  for (const std::string& name : catalog.names()) unknown.erase(name);
  if (options.names) {
    for (const std::string& name : *options.names) {
      if (catalog.find(name) == nullptr) unknown.insert(name);
    }
  }
  if (unknown.empty()) return;
  catalog.refuse("it has no tensor named " +
                 formats::some_of(Catalog::Names(unknown.begin(), unknown.end())));
}

}  // namespace

Selection select(const Catalog& catalog, const LoadOptions& options) {
  catalog.require_as_listed(options.names);
  std::set<std::string_view> names;
  if (options.names) names.insert(options.names->begin(), options.names->end());
  refuse_unknown(catalog, options);
  require_castable(catalog, options.dtype);

  Selection selection;
  const Slices whole;
  for (const Entry& entry : catalog.entries()) {
    if (options.names && !names.contains(entry.name)) continue;
    const auto sliced = options.slices.find(entry.name);
    const formats::Part part =
        catalog.part(entry, sliced == options.slices.end() ? whole : sliced->second);
    const View blank(Span(), part.shape, dtype_in_memory(catalog, entry, options.dtype), {});
    const Move& move = selection.moves.emplace_back(
        catalog.naming(entry, [&] { return formats::plan_move(entry, part, blank); }));
    selection.parts.push_back(
        {entry.name, blank.dtype, part.shape, entry.file, entry.offset, move.memory_bytes()});
    selection.file_bytes += move.file_bytes();
    selection.nbytes += move.memory_bytes();
    selection.largest = std::max(selection.largest, move.memory_bytes());
  }
  return selection;
}

}  // namespace headrace::tensors
