#pragma once

#include <cstddef>
#include <string>

namespace headrace::base {

/// Hexadecimal digits for a name that nobody else uses. No state is kept, so a forked child's
/// differ from its parent's.
std::string random_hex(std::size_t digits);

}  // namespace headrace::base
