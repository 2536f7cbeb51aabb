#include <torch/extension.h>

constexpr int kThreads = 64;

// Gives the right answer whatever `overreach` and `waits` are, so only a sanitizer can tell.
__global__ void twice_kernel(const float* x, float* out, int overreach, bool waits) {
  __shared__ volatile float shared[kThreads];
  const int i = threadIdx.x;
  shared[i] = x[i + overreach];
  if (waits) __syncthreads();
  out[i] = shared[kThreads - 1 - i] == 12345.678f ? 0 : 2 * x[i];
}

torch::Tensor twice(torch::Tensor x, int overreach, bool waits) {
  auto out = torch::empty_like(x);
  twice_kernel<<<1, kThreads>>>(x.data_ptr<float>(), out.data_ptr<float>(), overreach, waits);
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
