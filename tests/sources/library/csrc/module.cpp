#include <ATen/Operators.h>
#include <Python.h>
#include <torch/all.h>
#include <torch/library.h>

#if TORCH_VERSION_MAJOR >= 2
TORCH_LIBRARY(blur, m) { m.def("twice(Tensor x, int fault=0) -> Tensor"); }
#endif

extern "C" PyObject* PyInit__C() {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C", nullptr, -1};
  return PyModule_Create(&definition);
}
