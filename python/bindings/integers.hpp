#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "memory.hpp"

namespace headrace::python {

HEADRACE_PARAMETER(IntegersArg, "object");

/// An array or a sequence of integers, none negative. Contiguous 64-bit arrays are not copied.
class Integers {
 public:
  /// Errors call it `name`. With `any_sign`, an array's negative values wrap around.
  Integers(nb::handle object, std::string name, bool any_sign = false);

  std::span<const std::uint64_t> values() const noexcept { return values_; }

 private:
  struct Column;

  bool read_buffer(nb::handle object);
  void read_array(nb::handle object);
  void read_sequence(nb::handle object);
  void read(const Column& column);
  void require_one_dimension(std::size_t rank) const;
  [[noreturn]] void refuse_elements() const;

  std::string name_;
  bool any_sign_;
  Hold hold_;
  std::vector<std::uint64_t> fetched_;
  std::vector<std::uint64_t> converted_;
  std::span<const std::uint64_t> values_;
};

}  // namespace headrace::python
