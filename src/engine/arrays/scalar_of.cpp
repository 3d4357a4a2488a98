#include <array>
#include <string_view>
#include <utility>

#include "engine/arrays/box_on_host.hpp"
#include "headrace/placement.hpp"

namespace headrace {

std::optional<cuda::Scalar> engine::scalar_of(DType dtype) noexcept {
  using enum cuda::Scalar;
  static constexpr auto scalars = std::to_array<std::pair<std::string_view, cuda::Scalar>>({
      {"float64", f64},
      {"float32", f32},
      {"float16", f16},
      {"bfloat16", bf16},
      {"int8", i8},
      {"int16", i16},
      {"int32", i32},
      {"int64", i64},
      {"uint8", u8},
      {"uint16", u16},
      {"uint32", u32},
      {"uint64", u64},
  });
  for (const auto& [name, scalar] : scalars) {
    if (name == dtype.name()) return scalar;
  }
  return std::nullopt;
}

bool can_cast(DType from, DType to) noexcept {
  using enum cuda::Scalar;
  const cuda::Scalar target = engine::scalar_of(to).value_or(bits);
  const bool to_float = target == f64 || target == f32 || target == f16 || target == bf16;
  return from == to || (to_float && engine::scalar_of(from).has_value());
}

}  // namespace headrace
