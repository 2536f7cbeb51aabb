#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAStream.h>

constexpr int kThreads = 256;

__global__ void scaled_sum_kernel(const float* x, const float* y, float scale, float* out, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (i < count) out[i] = fmaxf(x[i] * scale + y[i], 0.f);
}

torch::Tensor scaled_sum(torch::Tensor x, torch::Tensor y, double scale) {
  TORCH_CHECK(x.is_cuda() && y.is_cuda() && x.sizes() == y.sizes(), "x and y must be alike, and on a GPU");
  auto out = torch::empty_like(x);
  scaled_sum_kernel<<<x.numel() / kThreads + 1, kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), scale, out.data_ptr<float>(), x.numel());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
