#pragma once

// CuVec's C++ names over Headrace's vectors. Its users give the compiler only this folder, so the
// other headers are found from here.

#include "../../vector.hpp"

// Extensions may count on getting this from CuVec's header.
#include <limits>

#if !defined(CUVEC_DISABLE_CUDA) && __has_include(<cuda_runtime.h>)
#include <cuda_runtime.h>

namespace cuvec {

/// Ends the process unless `err` is success.
inline void HandleError(cudaError_t err, const char* file, int line) {
  if (err == cudaSuccess) return;
  std::fprintf(stderr, "%s:%d: CUDA failed: %s\n", file, line, cudaGetErrorString(err));
  std::exit(EXIT_FAILURE);
}

}  // namespace cuvec
#endif

template <class T>
using CuAlloc = headrace::ManagedAllocator<T>;
template <class T>
using CuVec = headrace::Vector<T>;

// Modules reach into each other's vectors by a cast, which nothing can check when it runs.
static_assert(sizeof(CuVec<char>) == 3 * sizeof(void*),
              "CuVec's interface cannot be used with the standard library's debug mode");

template <class T>
struct SwigCuVec {
  CuVec<T> vec;
  std::vector<std::size_t> shape;
};

template <class T>
SwigCuVec<T>* SwigCuVec_new(std::vector<std::size_t> shape) {
  return new SwigCuVec<T>{CuVec<T>(headrace::vector_detail::count(shape, sizeof(T))), shape};
}
template <class T>
void SwigCuVec_del(SwigCuVec<T>* self) {
  delete self;
}
template <class T>
T* SwigCuVec_data(SwigCuVec<T>* self) {
  return self->vec.data();
}
template <class T>
std::size_t SwigCuVec_address(SwigCuVec<T>* self) {
  return headrace::vector_detail::address_of(self->vec.data());
}
template <class T>
std::vector<std::size_t> SwigCuVec_shape(SwigCuVec<T>* self) {
  return self->shape;
}
