#pragma once

#include "convert.hpp"

namespace headrace::python {

/// Keeps a process that has lost a save from ending with the status 0.
void bind_exit_status(nb::module_& module);

}  // namespace headrace::python
