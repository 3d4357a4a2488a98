#pragma once

#include <cstdint>

#include "convert.hpp"

namespace headrace::python {

/// A torch tensor as torch's own library takes it. That answers without the GIL, and several times
/// faster than Python's methods. Its functions are looked up at run time, and may be missing.
class TensorHandle {
 public:
  /// Whether every call below works. Ask only once torch has been imported.
  static bool is_complete() noexcept;

  /// Good until the tensor is dropped, or swapped with another. It must have a storage.
  explicit TensorHandle(nb::handle tensor);

  /// In bytes, or 0 if torch cannot be asked.
  std::int64_t storage_size() const noexcept;
  /// Of the first element, or 0 if torch cannot be asked. The storage must not be empty.
  std::uintptr_t address() const noexcept;

  // These need `is_complete`.
  std::int64_t storage_offset() const noexcept;  ///< In elements.
  bool is_negated_or_conjugate() const;
  /// Does nothing to an inference tensor, which has no version.
  void raise_version() const;

 private:
  void* implementation_;
};

}  // namespace headrace::python
