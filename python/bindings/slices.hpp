#pragma once

#include "convert.hpp"
#include "headrace/slice.hpp"

namespace headrace::python {

/// What may stand between an array's brackets: a slice, an integer, an array or a list of
/// integers, `...` or a tuple of them. None takes everything.
Slices to_slices(nb::handle object);

}  // namespace headrace::python
