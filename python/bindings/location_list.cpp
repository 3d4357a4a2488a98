#include "location_list.hpp"

#include <algorithm>

#include "headrace/file.hpp"
#include "location.hpp"

namespace headrace::python {
namespace {

/// Whether the object will always mean what it means now.
bool is_constant(nb::handle object) {
  return PyUnicode_CheckExact(object.ptr()) || PyBytes_CheckExact(object.ptr()) ||
         nb::isinstance<File>(object) || nb::isinstance<Location>(object) ||
         package_of(object.type()) == "pathlib";
}

bool are_constant(const nb::dict& keywords) {
  const nb::list values = keywords.values();
  return std::all_of(values.begin(), values.end(), is_constant);
}

bool are_the_same(const nb::tuple& first, const nb::tuple& second) {
  return first.size() == second.size() &&
         std::equal(first.begin(), first.end(), second.begin(),
                    [](nb::handle one, nb::handle other) { return one.is(other); });
}

}  // namespace

bool is_list_of_locations(nb::handle object) {
  return PySequence_Check(object.ptr()) != 0 && !nb::isinstance<nb::str>(object) &&
         !nb::isinstance<nb::bytes>(object) && !nb::hasattr(object, "__fspath__");
}

LocationLists::Locations LocationLists::convert(nb::handle list, const nb::dict& keywords) {
  if (!is_list_of_locations(list))
    wrong_type("with location_indices, location must be a list", list);
  const nb::tuple items(list);
  if (const auto last = last_; last && are_the_same(last->items, items) && are_constant(keywords) &&
                               last->keywords.equal(keywords)) {
    return {last, &last->locations};
  }

  const auto made = std::make_shared<Converted>(Converted{items, keywords, {}});
  made->locations.reserve(items.size());
  for (const nb::handle item : items) made->locations.push_back(to_location(item, keywords));
  if (are_constant(keywords) && std::all_of(items.begin(), items.end(), is_constant)) last_ = made;
  return {made, &made->locations};
}

}  // namespace headrace::python
