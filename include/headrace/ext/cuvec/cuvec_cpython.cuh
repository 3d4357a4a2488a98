#pragma once

// The later name of pycuvec.cuh, with the check that came with it.

#include "pycuvec.cuh"

#if !defined(CUVEC_DISABLE_CUDA) && __has_include(<cuda_runtime.h>)
namespace cuvec {

/// 0 for success, or else -1 with ValueError.
inline int PyHandleError(cudaError_t err, const char* file, int line) {
  if (err == cudaSuccess) return 0;
  PyErr_Format(PyExc_ValueError, "%s:%d: CUDA failed: %s", file, line, cudaGetErrorString(err));
  return -1;
}

}  // namespace cuvec

#define CUDA_PyErr() cuvec::PyHandleError(cudaGetLastError(), __FILE__, __LINE__)
#else
#define CUDA_PyErr() 0
#endif
