#include "formats/torch/element_types.hpp"

#include <algorithm>
#include <array>
#include <utility>

namespace headrace::torch {
namespace {

constexpr auto dtypes_of_storages = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"torch\nFloatStorage", "float32"},
    {"torch\nBFloat16Storage", "bfloat16"},
    {"torch\nHalfStorage", "float16"},
    {"torch\nDoubleStorage", "float64"},
    {"torch\nLongStorage", "int64"},
    {"torch\nIntStorage", "int32"},
    {"torch\nShortStorage", "int16"},
    {"torch\nCharStorage", "int8"},
    {"torch\nByteStorage", "uint8"},
    {"torch\nBoolStorage", "bool"},
    {"torch\nComplexFloatStorage", "complex64"},
    {"torch\nComplexDoubleStorage", "complex128"},
    {"torch.storage\nUntypedStorage", "uint8"},
});

/// Those with no class of storages, which torch calls as we do.
constexpr auto newer_dtypes = std::to_array<std::string_view>(
    {"uint16", "uint32", "uint64", "complex32", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2",
     "float8_e5m2fnuz", "float8_e8m0fnu"});

}  // namespace

std::optional<DType> storage_dtype(std::string_view global) {
  for (const auto& [storage, dtype] : dtypes_of_storages) {
    if (storage == global) return DType::parse(dtype);
  }
  return {};
}

std::optional<DType> tensor_dtype(std::string_view global) {
  constexpr std::string_view module = "torch\n";
  if (!global.starts_with(module)) return {};
  const std::string_view name = global.substr(module.size());
  if (std::ranges::find(newer_dtypes, name) == newer_dtypes.end()) return {};
  return DType::parse(name);
}

}  // namespace headrace::torch
