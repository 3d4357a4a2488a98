#pragma once

#include <span>

#include "engine/stages/cufile_calls.hpp"

namespace headrace::engine {

/// One thread's use of cuFile's batch interface, which it sets up when it first needs it. The
/// memory's context is current throughout.
class CufileBatch {
 public:
  CufileBatch() = default;
  CufileBatch(const CufileBatch&) = delete;
  CufileBatch& operator=(const CufileBatch&) = delete;
  ~CufileBatch();

  /// Makes the calls if they are many and small. Some may be left short or not made.
  void run_if_worthwhile(CufileCalls& task);

 private:
  bool set_up();
  bool run(const CufileCalls& task, std::span<CufileCalls::Call> calls);

  CUfileBatchHandle_t batch_ = nullptr;
  std::size_t batch_size_ = 0;
};

}  // namespace headrace::engine
