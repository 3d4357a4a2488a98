#pragma once

// What happens to one element, on the GPU and on the host alike. An element is passed as its bits,
// in the low end of a U64. Nothing here branches on a value, so that the host's loops vectorise.

#include "portable.hpp"

namespace headrace::cuda {

/// `bits` is any element that is not cast.
enum class Scalar : U8 { bits, f64, f32, f16, bf16, i8, i16, i32, i64, u8, u16, u32, u64 };

/// In bytes; 0 for `bits`.
HEADRACE_KERNEL_CODE constexpr unsigned size_of(Scalar scalar) {
  using enum Scalar;
  if (scalar == f64 || scalar == i64 || scalar == u64) return 8;
  if (scalar == f32 || scalar == i32 || scalar == u32) return 4;
  if (scalar == i8 || scalar == u8) return 1;
  return scalar == bits ? 0 : 2;
}

/// `size` is 1, 2, 4 or 8.
HEADRACE_KERNEL_CODE U64 reverse_bytes(U64 bits, unsigned size) {
  if (size == 2) return __builtin_bswap16(static_cast<U16>(bits));
  if (size == 4) return __builtin_bswap32(static_cast<U32>(bits));
  return size == 8 ? __builtin_bswap64(bits) : bits;
}

HEADRACE_KERNEL_CODE U32 bits_of(float value) { return __builtin_bit_cast(U32, value); }
HEADRACE_KERNEL_CODE float float_of(U32 bits) { return __builtin_bit_cast(float, bits); }

HEADRACE_KERNEL_CODE U32 choose(bool condition, U32 if_true, U32 if_false) {
  const U32 mask = 0U - static_cast<U32>(condition);
  return (if_true & mask) | (if_false & ~mask);
}

inline constexpr U32 f32_sign = 0x8000'0000;
inline constexpr U32 f32_infinity = 0x7F80'0000;
/// The difference of the two exponents' biases, in the place of float32's exponent.
inline constexpr U32 f16_rebias = (127U - 15U) << 23;

/// Drops the lowest bits, rounding to the nearest and ties to even. A carry into the exponent is
/// what rounding up to a power of two needs.
HEADRACE_KERNEL_CODE U32 round_off(U32 bits, unsigned dropped) {
  return (bits + ((1U << (dropped - 1)) - 1) + ((bits >> dropped) & 1)) >> dropped;
}

HEADRACE_KERNEL_CODE U32 bf16_of(float value) {
  const U32 bits = bits_of(value);
  return choose((bits & ~f32_sign) > f32_infinity, (bits >> 16) | 0x40, round_off(bits, 16));
}

HEADRACE_KERNEL_CODE U32 f16_of(float value) {
  const U32 magnitude = bits_of(value) & ~f32_sign;
  // The floats above 0.5 are as far apart as float16's subnormals, so the sum rounds to those.
  const U32 subnormal = bits_of(float_of(magnitude) + 0.5F) - bits_of(0.5F);
  U32 half = round_off(magnitude - f16_rebias, 13);
  half = choose(magnitude < bits_of(0x1p-14F), subnormal, half);
  half = choose(magnitude >= bits_of(0x1p16F), 0x7C00, half);
  half = choose(magnitude > f32_infinity, 0x7E00, half);
  return half | ((bits_of(value) & f32_sign) >> 16);
}

HEADRACE_KERNEL_CODE float float_of_f16(U32 half) {
  const U32 magnitude = half & 0x7FFF;
  const U32 subnormal = bits_of(float_of(bits_of(0.5F) + magnitude) - 0.5F);
  U32 bits = choose(magnitude < 0x0400, subnormal, (magnitude << 13) + f16_rebias);
  bits = choose(magnitude >= 0x7C00, (magnitude << 13) | f32_infinity, bits);
  return float_of(bits | ((half & 0x8000) << 16));
}

/// The nearest float or double.
template <class Real>
HEADRACE_KERNEL_CODE Real value_of(Scalar from, U64 bits) {
  const auto low = static_cast<U32>(bits);
  switch (from) {
    case Scalar::f64:
      return static_cast<Real>(__builtin_bit_cast(double, bits));
    case Scalar::f32:
      return float_of(low);
    case Scalar::f16:
      return float_of_f16(low);
    case Scalar::bf16:
      return float_of(low << 16);
    case Scalar::i8:
      return static_cast<__INT8_TYPE__>(low);
    case Scalar::i16:
      return static_cast<__INT16_TYPE__>(low);
    case Scalar::i32:
      return static_cast<Real>(static_cast<__INT32_TYPE__>(low));
    case Scalar::i64:
      return static_cast<Real>(static_cast<I64>(bits));
    case Scalar::u64:
      return static_cast<Real>(bits);
    default:
      return static_cast<Real>(low);
  }
}

/// `to` is a float. As in torch, the way to 16 bits leads through float32, and so may round twice.
HEADRACE_KERNEL_CODE U64 cast_bits(Scalar from, Scalar to, U64 bits) {
  if (to == Scalar::f64) return __builtin_bit_cast(U64, value_of<double>(from, bits));
  const auto value = value_of<float>(from, bits);
  if (to == Scalar::f32) return bits_of(value);
  return to == Scalar::f16 ? f16_of(value) : bf16_of(value);
}

}  // namespace headrace::cuda
