#include "cuvec_cpython.cuh"
#include "pycuvec.cuh"
#include "scale.hpp"

namespace {

template <class T>
PyObject* as_object(PyCuVec<T>* vector) {
  return reinterpret_cast<PyObject*>(vector);
}

PyObject* scaled(PyObject*, PyObject* raw) {
  auto* source = reinterpret_cast<PyCuVec<float>*>(raw);
  PyCuVec<float>* result = PyCuVec_zeros_like(source);
  if (result == nullptr) return nullptr;
  return Py_BuildValue("Ni", as_object(result), scale(source->vec, result->vec));
}

PyObject* scale_in_place(PyObject*, PyObject* arguments) {
  PyCuVec<float>* vector = nullptr;
  if (PyArg_ParseTuple(arguments, "O&", &asPyCuVec_f, &vector) == 0) return nullptr;
  if (vector != nullptr) scale(vector->vec, vector->vec);
  if (CUDA_PyErr() != 0) return nullptr;
  Py_RETURN_NONE;
}

PyObject* describe(PyObject*, PyObject*) {
  std::ostringstream text;  // Nothing here includes what declares these.
  text << std::numeric_limits<short>::max() << ' ' << (typeid(int) == typeid(float));
  return PyUnicode_FromString(text.str().c_str());
}

PyObject* choose_missing_gpu(PyObject*, PyObject*) {
#ifndef CUVEC_DISABLE_CUDA
  cudaSetDevice(-1);
#endif
  return CUDA_PyErr() != 0 ? nullptr : PyLong_FromLong(0);
}

PyObject* members(PyObject*, PyObject* raw) {
  const auto& vector = *reinterpret_cast<PyCuVec<short>*>(raw);
  return Py_BuildValue("nn(nn)(nn)", vector.vec.data(), vector.vec.size(), vector.shape.at(0),
                       vector.shape.at(1), vector.strides.at(0), vector.strides.at(1));
}

PyObject* deep_copy(PyObject*, PyObject* raw) {
  return as_object(PyCuVec_deepcopy(reinterpret_cast<PyCuVec<size_t>*>(raw)));
}

PyObject* zeros(PyObject*, PyObject* rows) {
  return as_object(PyCuVec_zeros<double>({PyLong_AsSsize_t(rows), 2}));
}

/// Six elements, said to be `rows` by 3 with rows `step` bytes apart.
PyObject* by_hand(PyObject*, PyObject* arguments) {
  Py_ssize_t rows = 0, step = 0;
  if (PyArg_ParseTuple(arguments, "n|n", &rows, &step) == 0) return nullptr;
  PyCuVec<int>* vector = PyCuVec_new<int>();
  if (vector == nullptr) return nullptr;
  vector->vec = {1, 2, 3, 4, 5, 6};
  vector->shape = {rows, 3};
  if (step != 0) vector->strides = {step, sizeof(int)};
  return as_object(vector);
}

PyMethodDef functions[] = {
    {"scaled", scaled, METH_O, nullptr},
    {"scale_in_place", scale_in_place, METH_VARARGS, nullptr},
    {"describe", describe, METH_NOARGS, nullptr},
    {"choose_missing_gpu", choose_missing_gpu, METH_NOARGS, nullptr},
    {"members", members, METH_O, nullptr},
    {"deep_copy", deep_copy, METH_O, nullptr},
    {"zeros", zeros, METH_O, nullptr},
    {"by_hand", by_hand, METH_VARARGS, nullptr},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "scaling_cpython", nullptr, 0, functions};

}  // namespace

PyMODINIT_FUNC PyInit_scaling_cpython() { return PyModuleDef_Init(&definition); }
