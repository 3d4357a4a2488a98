#pragma once

#include <optional>
#include <string_view>

#include "headrace/dtype.hpp"

// The types that a pickle's globals stand for. None for one that no DType describes.
namespace headrace::torch {

/// Of a class of storages, such as "torch\nFloatStorage".
std::optional<DType> storage_dtype(std::string_view global);
/// Of a dtype, such as "torch\nuint16".
std::optional<DType> tensor_dtype(std::string_view global);

}  // namespace headrace::torch
