// Templates, half types, a static kernel and a stream, built both ways by test_differential.py.
#include <c10/cuda/CUDAStream.h>

namespace {
template <typename T>
__global__ void softplus(const T* x, T* out, int count) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = log1p(exp(x[i])) * abs(x[i]) + std::min<float>(x[i], 1);
}
}  // namespace

torch::Tensor apply(torch::Tensor x) {
  auto out = torch::empty_like(x);
  AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "apply", [&] {
    softplus<<<1, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<scalar_t>(),
                                                               out.data_ptr<scalar_t>(), x.numel());
  });
  return out;
}
