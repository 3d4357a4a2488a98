#pragma once

#include <bit>
#include <cstdint>
#include <cstring>

#include "headrace/span.hpp"

// Validity bitmaps in host memory.
namespace headrace::columnar {

inline bool is_set(const Span& bitmap, std::int64_t bit) {
  return (std::to_integer<unsigned>(bitmap.data()[bit / 8]) >> (bit % 8)) % 2 != 0;
}

inline std::int64_t count_nulls(const Span& bitmap, std::int64_t first, std::int64_t rows) {
  std::int64_t nulls = rows;
  for (std::int64_t bit = first; bit < first + rows;) {
    if (std::uint64_t word = 0; bit % 8 == 0 && first + rows - bit >= 64) {
      std::memcpy(&word, bitmap.data() + bit / 8, sizeof word);
      nulls -= std::popcount(word);
      bit += 64;
    } else {
      nulls -= is_set(bitmap, bit++) ? 1 : 0;
    }
  }
  return nulls;
}

}  // namespace headrace::columnar
