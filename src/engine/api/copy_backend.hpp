#pragma once

#include <memory>

#include "headrace/span.hpp"
#include "storage/backend.hpp"

namespace headrace::engine {

/// Host memory in the part of a file, so that a copy gets the engine's threads, staging and stream
/// order. It does not keep the memory alive.
std::shared_ptr<storage::Backend> copy_backend(const Span& memory);

}  // namespace headrace::engine
