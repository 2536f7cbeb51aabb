#include <algorithm>

torch::Tensor scaled_sum(torch::Tensor x, torch::Tensor y, double scale) {
  TORCH_CHECK(x.is_cpu() && y.is_cpu() && x.sizes() == y.sizes(), "x and y must be alike, and on the CPU");
  auto out = torch::empty_like(x);
  const float *xs = x.data_ptr<float>(), *ys = y.data_ptr<float>();
  float* outs = out.data_ptr<float>();
  const int64_t count = x.numel();
#pragma omp parallel for simd
  for (int64_t i = 0; i < count; ++i) outs[i] = std::max(xs[i] * float(scale) + ys[i], 0.f);
  return out;
}
