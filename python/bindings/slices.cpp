#include "slices.hpp"

#include "integers.hpp"

namespace headrace::python {
namespace {

/// These convert to integers, but their own libraries take them for masks.
void refuse_boolean_mask(nb::handle item) {
  const nb::object dtype = find_attribute(item, "dtype");
  if (!dtype.is_valid()) return;
  const std::string name = to_text(dtype);
  if (name != "bool" && name != "torch.bool" && name != "torch.uint8") return;
  throw nb::type_error(
      ("slices takes an integer or an array of integers, not a mask of " + name).c_str());
}

std::int64_t to_position(nb::handle item, std::string_view expected) {
  // To NumPy a bool is a mask.
  if (PyBool_Check(item.ptr()) || PyIndex_Check(item.ptr()) == 0) wrong_type(expected, item);
  if (!PyLong_Check(item.ptr())) refuse_boolean_mask(item);
  const Py_ssize_t index = PyNumber_AsSsize_t(item.ptr(), nullptr);
  if (index == -1 && PyErr_Occurred() != nullptr) throw nb::python_error();
  return index;
}

Slice to_slice(nb::handle item) {
  if (item.is(nb::handle(Py_Ellipsis))) return Slice::ellipsis();
  if (PySlice_Check(item.ptr())) {
    // Python fills in what is left out with the extremes, which clamping then treats alike.
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(item.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
    return {start, stop, step};
  }
  if (PyList_Check(item.ptr()) || PyRange_Check(item.ptr())) {
    std::vector<std::int64_t> rows;
    for (const nb::handle row : item) rows.push_back(to_position(row, "a row must be an integer"));
    return Slice::gather(std::move(rows));
  }
  // Before `__index__` is asked, which a torch tensor of one element has whatever its shape.
  if (const nb::object shape = find_attribute(item, "shape");
      shape.is_valid() && nb::len(shape) != 0) {
    refuse_boolean_mask(item);
    const Integers rows(item, "an array in slices", /*any_sign=*/true);
    return Slice::gather({rows.values().begin(), rows.values().end()});
  }
  return Slice::at(to_position(
      item, "slices must be a slice, an integer, an array of integers, ... or a tuple of them"));
}

}  // namespace

Slices to_slices(nb::handle object) {
  if (object.is_none()) return {};
  if (!nb::isinstance<nb::tuple>(object)) return {to_slice(object)};
  Slices slices;
  for (const nb::handle item : nb::borrow<nb::tuple>(object)) slices.push_back(to_slice(item));
  return slices;
}

}  // namespace headrace::python
