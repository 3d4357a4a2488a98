#pragma once

// What a box should do, one element at a time, and with casts by arithmetic in place of bits.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "cuda/kernels/move_boxes.hpp"

namespace headrace::test {

using cuda::Scalar;

struct FloatFormat {
  int exponent_bits;
  int fraction_bits;

  static FloatFormat of(Scalar scalar) {
    if (scalar == Scalar::f64) return {11, 52};
    if (scalar == Scalar::f32) return {8, 23};
    return scalar == Scalar::f16 ? FloatFormat{5, 10} : FloatFormat{8, 7};
  }
  int least_exponent() const { return 2 - (1 << (exponent_bits - 1)); }
  std::uint64_t sign() const { return 1ULL << (exponent_bits + fraction_bits); }
  std::uint64_t infinity() const { return sign() - (1ULL << fraction_bits); }
  bool is_nan(std::uint64_t bits) const { return (bits & (sign() - 1)) > infinity(); }

  long double decode(std::uint64_t bits) const {
    if (is_nan(bits)) return NAN;
    const std::uint64_t magnitude = bits & (sign() - 1);
    const std::uint64_t above = std::max<std::uint64_t>(magnitude >> fraction_bits, 1) - 1;
    const long double value =
        magnitude == infinity()
            ? HUGE_VALL
            : std::ldexp(static_cast<long double>(magnitude - (above << fraction_bits)),
                         least_exponent() + static_cast<int>(above) - fraction_bits);
    return (bits & sign()) != 0 ? -value : value;
  }

  std::uint64_t encode(long double value) const {
    if (std::isnan(value)) return infinity() + 1;
    const std::uint64_t negative = std::signbit(value) ? sign() : 0;
    if (std::isinf(value)) return negative | infinity();
    const int exponent = std::max(std::ilogb(value), least_exponent());
    const long double units = std::rint(std::ldexp(std::fabs(value), fraction_bits - exponent));
    const auto above = static_cast<std::uint64_t>(exponent - least_exponent());
    return negative |
           std::min((above << fraction_bits) + static_cast<std::uint64_t>(units), infinity());
  }
};

inline bool is_float(Scalar scalar) { return scalar >= Scalar::f64 && scalar <= Scalar::bf16; }

/// A long double holds every value of every scalar.
inline long double exact_value(Scalar from, std::uint64_t bits) {
  if (is_float(from)) return FloatFormat::of(from).decode(bits);
  const int width = 8 * static_cast<int>(cuda::size_of(from));
  const bool negative = from <= Scalar::i64 && (bits >> (width - 1)) != 0;
  return static_cast<long double>(bits) - (negative ? std::ldexp(1.0L, width) : 0);
}

inline std::uint64_t reference_cast(Scalar from, Scalar to, std::uint64_t bits) {
  long double value = exact_value(from, bits);
  const FloatFormat single = FloatFormat::of(Scalar::f32);
  if (to != Scalar::f64) value = single.decode(single.encode(value));
  return FloatFormat::of(to).encode(value);
}

/// Visits each element's offset in the slot and its address.
inline void for_each_element(const cuda::Box& box,
                             const std::function<void(std::size_t, std::size_t)>& visit) {
  std::size_t count = 1;
  for (unsigned i = 0; i < box.rank; ++i) count *= box.axes[i].length;
  for (std::size_t element = 0; element < count; ++element) {
    std::size_t at = box.at;
    std::size_t address = box.address;
    for (std::size_t rest = element, i = 0; i < box.rank; rest /= box.axes[i++].length) {
      at += rest % box.axes[i].length * box.axes[i].slot_stride;
      address += rest % box.axes[i].length * static_cast<std::size_t>(box.axes[i].stride);
    }
    visit(at, address);
  }
}

/// Writes the element that `from` should become. Any NaN is as good as another, so where one is
/// due and `found` has one, that is taken.
inline void reference_element(cuda::Conversion conversion, bool gather, const std::byte* from,
                              const std::byte* found, std::byte* to) {
  const std::size_t from_size = gather ? size_in_memory(conversion) : conversion.size;
  const std::size_t to_size = gather ? conversion.size : size_in_memory(conversion);
  const auto read = [](const std::byte* bytes, std::size_t size, bool swap) {
    unsigned __int128 bits = 0;
    for (std::size_t i = 0; i < size; ++i) {
      bits = bits << 8 | static_cast<unsigned>(bytes[swap ? i : size - 1 - i]);
    }
    return bits;
  };
  const bool swaps_target = gather && conversion.swap;
  auto bits = read(from, from_size, !gather && conversion.swap);
  if (is_cast(conversion)) {
    const Scalar source = gather ? conversion.in_memory : conversion.in_slot;
    const Scalar target = gather ? conversion.in_slot : conversion.in_memory;
    const std::uint64_t due = reference_cast(source, target, static_cast<std::uint64_t>(bits));
    const auto there = static_cast<std::uint64_t>(read(found, to_size, swaps_target));
    const FloatFormat format = FloatFormat::of(target);
    bits = format.is_nan(due) && format.is_nan(there) ? there : due;
  }
  for (std::size_t i = 0; i < to_size; ++i, bits >>= 8) {
    to[swaps_target ? to_size - 1 - i : i] = static_cast<std::byte>(bits);
  }
}

}  // namespace headrace::test
