// In channels-last order an activation is a [pixels, channels] matrix. cuDNN convolves that order
// without transposing, and the norms, the sum and the ReLUs take two passes between them.
#include "batch_norm.cuh"

torch::Tensor norm_relu(torch::Tensor x, torch::Tensor coefficients) {
  return normalise(x, coefficients, {}, {}, true);
}

torch::Tensor norm_add_relu(torch::Tensor x, torch::Tensor coefficients, torch::Tensor shortcut,
                            torch::Tensor shortcut_coefficients) {
  return normalise(x, coefficients, shortcut, shortcut_coefficients, true);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("coefficients", &batch_norm_coefficients);
  m.def("norm_relu", &norm_relu);
  m.def("norm_add_relu", &norm_add_relu);
}
