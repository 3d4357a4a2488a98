#include <string>
#include <vector>

#include "framework.hpp"
#include "headrace/error.hpp"
#include "headrace/torch_save.hpp"
#include "interpreter.hpp"
#include "location.hpp"
#include "safetensors_arrays.hpp"

// The compiled half of the saves in `headrace.torch`.
namespace headrace::python {
namespace {

using SaveItems = nb::typed<nb::list, nb::any>;

torch::SaveItem to_save_item(nb::handle item, const std::string& prefix, GivenTensors& given) {
  if (!nb::isinstance<nb::tuple>(item)) {
    const tensors::View bytes = given.take(prefix + "bytes", item);
    if (!bytes.strides.empty()) throw InvalidArgument("the bytes of an item must be contiguous");
    return bytes.span;
  }
  const auto pickle = nb::cast<nb::bytes>(item[0]);
  torch::Pickled archive = {{pickle.c_str(), pickle.size()}};
  for (const nb::handle storage : item[1]) {
    const std::string name = prefix + "data/" + std::to_string(archive.storages.size());
    archive.storages.push_back(given.take(name, storage));
  }
  return archive;
}

nb::list save_torch_items(const SaveItems& items, LocationArg location, const Keywords& keywords,
                          CountArg alignment, AfterArg after, AnyArg progress) {
  const Location where = to_location(location, keywords);
  torch::SaveOptions options = {.progress = to_progress(progress),
                                .alignment = to_count(alignment, "the alignment")};
  GivenTensors given(Use::source, after);
  std::vector<torch::SaveItem> taken;
  for (const nb::handle item : items) {
    const std::string prefix = items.size() == 1 ? "" : std::to_string(taken.size()) + "/";
    taken.push_back(to_save_item(item, prefix, given));
  }
  options.after = given.after();
  nb::list ranges;
  for (const auto [offset, length] :
       blocking([&] { return torch::save_items(taken, where, options); })) {
    ranges.append(nb::make_tuple(offset, length));
  }
  return ranges;
}

}  // namespace

void bind_torch_write(nb::module_& module) {
  module.def("torch_save_items", save_torch_items, "items"_a, "location"_a, "keywords"_a,
             "alignment"_a, "after"_a.none(), "progress"_a.none(),
             "Write bytes, and archives given as (pickle, storages). Return offsets and lengths.");
}

}  // namespace headrace::python
