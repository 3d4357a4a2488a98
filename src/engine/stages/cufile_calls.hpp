#pragma once

#include <memory>
#include <span>
#include <vector>

#include "cuda/cufile.hpp"
#include "engine/transfer/job.hpp"

namespace headrace::engine {

/// A task as calls of cuFile. Their arguments stay at one address, as its stream calls require.
class CufileCalls {
 public:
  struct Call {
    void* base = nullptr;
    std::size_t size = 0;
    off_t file_offset = 0;
    off_t buffer_offset = 0;
    ssize_t result = 0;  ///< Bytes, or a negated error code.
    std::shared_ptr<const void> registration;
  };

  /// The memory's context, if it has one, is current, here and in `run` and `queue`.
  CufileCalls(const Job& job, const Task& task);
  CufileCalls(const CufileCalls&) = delete;
  CufileCalls& operator=(const CufileCalls&) = delete;
  ~CufileCalls();

  const std::shared_ptr<const cuda::CufileHandle>& file() const noexcept { return file_; }
  Direction direction() const noexcept { return task_.direction; }
  std::span<Call> calls() noexcept { return calls_; }

  /// Makes blocking calls for whatever has neither moved nor failed.
  void run();
  void queue(CUstream stream);
  /// Throws unless every call has moved all its bytes. Never calls CUDA.
  void check() const;
  /// The same, and counts them.
  void settle() const;

 private:
  std::string action(const Call& call) const;

  const Job& job_;
  const Task& task_;
  storage::Backend& backend_;
  std::shared_ptr<const cuda::CufileHandle> file_;
  std::vector<Call> calls_;
};

/// The file's side of one part of a staged task, as `Backend::submit` is for the other routes.
void stage_through_cufile(const Job& job, const Task& task, Task::RunExtents part,
                          std::span<const storage::Extent> extents, std::byte* slot,
                          base::RouteBytes& moved);

}  // namespace headrace::engine
