#include "formats/tensors/selection.hpp"

#include <algorithm>
#include <set>
#include <tuple>

#include "formats/tensors/casts.hpp"

namespace headrace::tensors {
namespace {

[[noreturn]] void refuse_names(const Catalog& catalog, const Catalog::Names& unknown) {
  catalog.refuse("it has no tensor named " + formats::some_of(unknown));
}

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
  if (!unknown.empty()) refuse_names(catalog, Catalog::Names(unknown.begin(), unknown.end()));
}

}  // namespace

bool Selected::operator==(const Selected& other) const {
  const auto key = [](const Selected& each) {
    const Placement& from = each.move.placement;
    return std::tie(each.part.name, each.part.dtype, each.part.shape, from.shape, from.file_offset,
                    from.file_strides, from.rows);
  };
  return key(*this) == key(other);
}

void Selection::add(Selected tensor) {
  file_bytes += tensor.move.file_bytes();
  nbytes += tensor.part.nbytes;
  largest = std::max(largest, tensor.part.nbytes);
  parts.push_back(std::move(tensor.part));
  moves.push_back(std::move(tensor.move));
}

Selected select(const Catalog& catalog, const Entry& entry, const Slices& slices,
                const DTypes& dtype) {
  const formats::Part part = catalog.part(entry, slices);
  View blank(Span(), part.shape, dtype_in_memory(catalog, entry, dtype), {});
  Shape shape = part.shape;
  if (entry.loads_transposed) {
    blank.strides = formats::dense_strides(shape, /*fortran_order=*/true);
    std::ranges::reverse(shape);
  }
  if (entry.opaque_size) shape.push_back(static_cast<std::int64_t>(*entry.opaque_size));
  Move move = catalog.naming(entry, [&] { return formats::plan_move(entry, part, blank); });
  return {
      {entry.name, blank.dtype, std::move(shape), entry.file, entry.offset, move.memory_bytes()},
      std::move(move)};
}

const Entry& require_entry(const Catalog& catalog, const std::string& name) {
  if (const Entry* entry = catalog.find(name)) return *entry;
  catalog.require_as_listed(Catalog::Names{name});
  refuse_names(catalog, {name});
}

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
    const Slices& slices = sliced == options.slices.end() ? whole : sliced->second;
    selection.add(select(catalog, entry, slices, options.dtype));
  }
  return selection;
}

}  // namespace headrace::tensors
