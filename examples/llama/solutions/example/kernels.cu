// The shipped kernels' methods, for the calls that transformers' Llama makes.
#include "held_row.cuh"

using at::BFloat16;

// One block for each token, whose row stays in registers.
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    normalise(const BFloat16* __restrict__ x, const BFloat16* __restrict__ weight, int width, float eps,
              BFloat16* __restrict__ out) {
  const int64_t start = int64_t(blockIdx.x) * width;
  const auto row = hold_row<8>(width, [=](int pack) { return load<8>(x + start, pack); });
  const float scale = rsqrtf(row.sum([](float value) { return value * value; }) / width + eps);
  row.for_each([=](int pack, Pack<8> values) {
    const auto weights = load<8>(weight, pack);
    for (int k = 0; k < 8; ++k) values.lane[k] *= scale * weights.lane[k];
    store(out + start, pack, values);
  });
}

__global__ void gate_packs(const BFloat16* __restrict__ gates, int64_t packs, BFloat16* __restrict__ up) {
  const int64_t pack = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pack >= packs) return;
  const auto gate = load<8>(gates, pack);
  auto values = load<8>(up, pack);
  for (int k = 0; k < 8; ++k) values.lane[k] *= silu(gate.lane[k]);
  store(up, pack, values);
}

// Each thread turns one pack of a head's first half with its partner in the second.
__global__ void rotate_heads(const BFloat16* __restrict__ x, const BFloat16* __restrict__ cos,
                             const BFloat16* __restrict__ sin, unsigned pairs, unsigned heads, unsigned rows,
                             unsigned half, BFloat16* __restrict__ out) {
  const unsigned pair = blockIdx.x * kThreads + threadIdx.x;
  if (pair >= pairs) return;
  const unsigned head = pair / half, column = pair % half;
  const int64_t own = int64_t(head) * 2 * half + column,
                angle = int64_t(head / heads % rows) * 2 * half + column;
  const Pack<8> halves[] = {load<8>(x, own), load<8>(x, own + half)};
  for (int side = 0; side < 2; ++side) {
    auto turned = load<8>(cos, angle + side * half);
    const auto sines = load<8>(sin, angle + side * half);
    for (int k = 0; k < 8; ++k) {
      turned.lane[k] =
          halves[side].lane[k] * turned.lane[k] + (2 * side - 1) * halves[1 - side].lane[k] * sines.lane[k];
    }
    store(out, own + side * half, turned);
  }
}

// A call that these refuse goes to the model's own code.
void check_packs(std::initializer_list<torch::Tensor> tensors, int64_t width) {
  for (const auto& each : tensors) {
    check_tensor(each, torch::kBFloat16, *tensors.begin(), "each tensor");
    TORCH_CHECK(each.numel() > 0 && fits_packs(each, width), "each row must be made of aligned packs of 8");
  }
}

torch::Tensor rms_norm(torch::Tensor x, torch::Tensor weight, float eps) {
  const int width = as_int(weight.numel());
  check_packs({x, weight}, width);
  TORCH_CHECK(x.size(-1) == width, "the rows must be as long as the weight");
  const c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty_like(x);
  normalise<<<as_int(x.numel() / width), threads_to_hold<8>(width), 0, current_stream()>>>(
      x.data_ptr<BFloat16>(), weight.data_ptr<BFloat16>(), width, eps, out.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

// Overwrites `up`.
torch::Tensor gate(torch::Tensor gates, torch::Tensor up) {
  check_packs({gates, up}, up.numel());
  TORCH_CHECK(gates.sizes() == up.sizes(), "both must have one shape");
  const c10::cuda::CUDAGuard guard(up.device());
  const int packs = as_int(up.numel() / 8);
  gate_packs<<<divide_up(packs, kThreads), kThreads, 0, current_stream()>>>(gates.data_ptr<BFloat16>(), packs,
                                                                            up.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return up;
}

// x is [batch, tokens, heads, size], and the tables are [batch or 1, tokens, size].
torch::Tensor rotate(torch::Tensor x, torch::Tensor cos, torch::Tensor sin) {
  TORCH_CHECK(x.dim() == 4 && cos.dim() == 3 && cos.sizes() == sin.sizes() && x.size(3) % 2 == 0 &&
                  (cos.size(0) == 1 || cos.size(0) == x.size(0)) && cos.size(1) == x.size(1) &&
                  cos.size(2) == x.size(3),
              "the tables must have a row for each token");
  check_packs({x, cos, sin}, x.size(3) / 2);
  const c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty_like(x);
  const int pairs = as_int(x.numel() / 16);
  rotate_heads<<<divide_up(pairs, kThreads), kThreads, 0, current_stream()>>>(
      x.data_ptr<BFloat16>(), cos.data_ptr<BFloat16>(), sin.data_ptr<BFloat16>(), pairs, x.size(2),
      cos.size(0) * cos.size(1), x.size(3) / 16, out.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("rms_norm", &rms_norm);
  m.def("gate", &gate);
  m.def("rotate", &rotate);
}
