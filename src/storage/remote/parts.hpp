#pragma once

#include <cstdint>

#include "base/bytes.hpp"

namespace headrace::storage::remote {

struct Part {
  std::uint32_t index = 0;
  std::uint64_t start = 0;
  std::uint64_t end = 0;

  std::uint64_t size() const { return end - start; }
};

/// Where an upload is cut into parts. S3 takes 10,000, and the object's size may not be known yet:
/// so the first half are equal, and after that they grow, unless the store insists that all are.
class Parts {
 public:
  static constexpr std::uint64_t smallest = 8 * MiB;

  /// `expected` is as much of the size as is known.
  explicit Parts(std::uint64_t expected = 0, bool all_equal = false);

  /// For an offset below `capacity()`.
  Part around(std::uint64_t offset) const;
  std::uint64_t capacity() const;

 private:
  std::uint64_t first_size_;
  std::uint32_t equal_parts_;
};

}  // namespace headrace::storage::remote
