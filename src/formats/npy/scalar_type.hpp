#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "headrace/dtype.hpp"

namespace headrace::npy {

/// One of NumPy's types that has no fields.
struct ScalarType {
  /// Reads "<f4", and also the spellings "f4", "f" and "float32", which other writers use, and
  /// "<f1", which is what ml_dtypes' float8_e5m2 is saved as. Throws InvalidArgument.
  static ScalarType parse(std::u32string_view text);
  /// None for a type that NumPy lacks, such as bfloat16.
  static std::optional<ScalarType> of(DType dtype);

  /// With its quotes, as in "'<f4'".
  std::string descr() const;
  std::optional<DType> dtype() const;
  /// The size of the numbers that it consists of, to which the byte order applies.
  std::size_t word() const noexcept;
  bool foreign() const noexcept;

  char order = '=';
  char kind = 'u';
  std::uint64_t size = 1;
  /// Of a date or a duration, as in "[ns]".
  std::string unit = {};
};

}  // namespace headrace::npy
