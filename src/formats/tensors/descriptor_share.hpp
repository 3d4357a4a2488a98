#pragma once

#include <cstddef>

namespace headrace::tensors {

/// The right to keep some files open, out of one budget for all the loads of a process.
class DescriptorShare {
 public:
  /// Takes room for all of the files or, if there is not that much, for none.
  explicit DescriptorShare(std::size_t files);
  DescriptorShare(const DescriptorShare&) = delete;
  DescriptorShare& operator=(const DescriptorShare&) = delete;
  ~DescriptorShare();

  std::size_t files() const noexcept { return files_; }

 private:
  std::size_t files_ = 0;
};

}  // namespace headrace::tensors
