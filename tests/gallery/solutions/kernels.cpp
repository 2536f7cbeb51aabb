#include <torch/extension.h>

// Writes `extra` elements more than there are.
torch::Tensor silu(torch::Tensor x, int64_t extra) {
  auto out = torch::empty_like(x);
  const float* in = x.data_ptr<float>();
  float* values = out.data_ptr<float>();
  for (int64_t i = 0; i < x.numel() + extra; ++i) values[i] = in[i] / (1 + std::exp(-in[i]));
  return out;
}

void poke(torch::Tensor x, int64_t position) { x.data_ptr<float>()[position] = 1; }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("silu", &silu);
  m.def("poke", &poke);
}
