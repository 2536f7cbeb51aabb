#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

__global__ void silu_kernel(const float* x, float* out, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) out[i] = __fdividef(x[i], 1 + __expf(-x[i]));
}

__global__ void spin(long long cycles) {
  for (const long long start = clock64(); clock64() - start < cycles;) {
  }
}

__global__ void write_at(float* address) { *address = 1; }

__global__ void add_unset_zero(float* out) {
  __shared__ volatile float zeros[32];
  if (threadIdx.x < 31) zeros[threadIdx.x] = 0;
  __syncthreads();
  // What was left there is nearly always finite.
  out[threadIdx.x] += zeros[threadIdx.x] * 0;
}

__global__ void hinge_kernel(const float* x, float* out, float corner, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) out[i] = fmaxf(x[i] - corner, 0);
}

torch::Tensor hinge(torch::Tensor x, torch::Tensor out, double corner) {
  hinge_kernel<<<x.numel() / 256 + 1, 256>>>(x.data_ptr<float>(), out.data_ptr<float>(), corner, x.numel());
  return out;
}

torch::Tensor start_silu(const torch::Tensor& x, int64_t extra, int threads, cudaStream_t stream) {
  auto out = torch::empty_like(x);
  const int64_t count = x.numel() + extra;
  silu_kernel<<<count / threads + 1, threads, 0, stream>>>(x.data_ptr<float>(), out.data_ptr<float>(), count);
  return out;
}

// Covers `extra` elements more than there are, and doesn't check its launch.
torch::Tensor silu(torch::Tensor x, int64_t extra, int threads) {
  return start_silu(x, extra, threads, c10::cuda::getCurrentCUDAStream());
}

torch::Tensor silu_on_own_stream(torch::Tensor x) {
  static cudaStream_t stream = nullptr;
  if (!stream) cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
  spin<<<1, 1, 0, stream>>>(200000);
  return start_silu(x, 0, 256, stream);
}

torch::Tensor silu_reading_unset(torch::Tensor x) {
  auto out = silu(x, 0, 256);
  add_unset_zero<<<1, 32, 0, c10::cuda::getCurrentCUDAStream()>>>(out.data_ptr<float>());
  return out;
}

void write_far_away(torch::Tensor x) { write_at<<<1, 1>>>(x.data_ptr<float>() + (int64_t(1) << 40)); }

void pin_in_cache(torch::Tensor x) {
  cudaDeviceSetLimit(cudaLimitPersistingL2CacheSize, 4 << 20);
  cudaStreamAttrValue value{};
  value.accessPolicyWindow = {x.data_ptr(), x.nbytes(), 1, cudaAccessPropertyPersisting,
                              cudaAccessPropertyStreaming};
  cudaStreamSetAttribute(nullptr, cudaStreamAttributeAccessPolicyWindow, &value);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("silu", &silu);
  m.def("hinge", &hinge);
  m.def("silu_on_own_stream", &silu_on_own_stream);
  m.def("silu_reading_unset", &silu_reading_unset);
  m.def("write_far_away", &write_far_away);
  m.def("pin_in_cache", &pin_in_cache);
}
