#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "convert.hpp"
#include "headrace/checkpoint.hpp"
#include "safetensors_arrays.hpp"
#include "tensor_maker.hpp"

// What the bindings of all formats of tensors share. Each returns a `tensors::Checkpoint`.
namespace headrace::python {

using Rows = nb::typed<nb::list, nb::any>;

template <class Values, class Convert>
nb::list to_list(const Values& values, Convert convert) {
  nb::list list;
  for (const auto& value : values) list.append(convert(value));
  return list;
}

std::string to_name(nb::handle object, std::string_view what = "a tensor's name");
/// None for None.
std::optional<std::vector<std::string>> to_names(nb::handle names);
/// From None, a type or a dict of them.
tensors::DTypes to_dtypes(nb::handle object);
/// All but the factory and the progress.
tensors::LoadOptions to_load_options(const TensorMaker& maker, nb::handle names, const Rows& slices,
                                     nb::handle dtype, nb::handle after);
/// From rows of a name, a destination and slices. They are good for as long as `given` lives.
std::vector<tensors::Destination> to_destinations(const Rows& rows, GivenTensors& given);

/// The files, the pairs of metadata or None, and a row for each tensor.
Rows to_rows(const tensors::Info& info);

void bind_checkpoint(nb::module_& module);
void bind_load_plan(nb::module_& module);

}  // namespace headrace::python
