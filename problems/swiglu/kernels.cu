// One pack for each thread, in the order of memory.
#include "kernel_tools.cuh"

using at::BFloat16;

template <int kWidth>
__global__ void gate_rows(const BFloat16* __restrict__ x, int width, unsigned blocks_in_row,
                          BFloat16* __restrict__ out) {
  const int64_t row = blockIdx.x / blocks_in_row;
  const int pack = blockIdx.x % blocks_in_row * kThreads + threadIdx.x;
  if (pack >= width / kWidth) return;
  const auto gates = load<kWidth>(x + 2 * row * width, pack);
  auto values = load<kWidth>(x + (2 * row + 1) * width, pack);
  for (int k = 0; k < kWidth; ++k) values.lane[k] *= silu(gates.lane[k]);
  store(out + row * width, pack, values);
}

torch::Tensor swiglu(torch::Tensor x) {
  check_tensor(x, torch::kBFloat16, x, "x");
  TORCH_CHECK(x.dim() > 0 && x.size(-1) % 2 == 0, "the rows of x must have two equal halves");
  const c10::cuda::CUDAGuard guard(x.device());
  auto shape = x.sizes().vec();
  const int width = as_int(shape.back() /= 2);
  auto out = torch::empty(shape, x.options());
  if (out.numel() == 0) return out;
  const bool wide = fits_packs(x, width);
  const int blocks_in_row = divide_up(wide ? width / 8 : width, kThreads);
  const auto kernel = wide ? gate_rows<8> : gate_rows<1>;
  kernel<<<as_int(out.numel() / width * blocks_in_row), kThreads, 0, current_stream()>>>(
      x.data_ptr<BFloat16>(), width, blocks_in_row, out.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("swiglu", &swiglu); }
