#pragma once

#include <cstddef>

#include "headrace/span.hpp"

namespace headrace::columnar {

/// Addresses that stand in for memory which Arrow cannot reach. They read as zeros, and cost
/// nothing until they are touched.
Span make_hollow(std::size_t size);

/// Gives back the memory of the pages that lie wholly in this part. They read as zeros again.
void forget(const Span& hollow);

/// Whether any of it may have been read or written. Some systems say so from the start.
bool touched(const Span& hollow);

}  // namespace headrace::columnar
