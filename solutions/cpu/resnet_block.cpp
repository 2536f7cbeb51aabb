// In channels-last order an activation is a [pixels, channels] matrix, whose rows vectorise.
#include "batch_norm.h"

// Written so that a NaN stays one.
inline float rectify(float value) { return value < 0 ? 0 : value; }

torch::Tensor norm_relu(torch::Tensor x, torch::Tensor coefficients) {
  const Normalised values(x, coefficients);
  return tabulate(x, [=](int64_t row, int64_t c) { return rectify(values(row, c)); });
}

torch::Tensor norm_add_relu(torch::Tensor x, torch::Tensor coefficients, torch::Tensor shortcut,
                            torch::Tensor shortcut_coefficients) {
  TORCH_CHECK(x.sizes() == shortcut.sizes(), "the shortcut must be shaped like x");
  const Normalised values(x, coefficients), added(shortcut, shortcut_coefficients);
  return tabulate(x, [=](int64_t row, int64_t c) { return rectify(values(row, c) + added(row, c)); });
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("coefficients", &batch_norm_coefficients);
  m.def("norm_relu", &norm_relu);
  m.def("norm_add_relu", &norm_add_relu);
}
