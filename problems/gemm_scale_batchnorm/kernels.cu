// The product is cuBLAS's. The scale is folded into the norm's coefficients, so it costs no pass.
#include "batch_norm.cuh"

torch::Tensor apply_norm(torch::Tensor x, torch::Tensor coefficients) {
  return normalise(x, coefficients, {}, {}, false);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("coefficients", &batch_norm_coefficients);
  m.def("norm", &apply_norm);
}
