// Each thread turns one pack of a head's first half with its partner in the second. The tables are small
// enough to stay in the cache.
#include "kernel_tools.cuh"

using at::BFloat16;

struct Tables {
  const int64_t* positions;
  const float *cos, *sin;
  int64_t length;
};

template <int kWidth>
__global__ void rotate_heads(const BFloat16* __restrict__ x, Tables tables, unsigned pairs, unsigned heads,
                             unsigned packs_in_half, BFloat16* __restrict__ out) {
  const unsigned pair = blockIdx.x * kThreads + threadIdx.x;
  if (pair >= pairs) return;
  const unsigned head = pair / packs_in_half, column = pair % packs_in_half;
  const int64_t pack = int64_t(head) * 2 * packs_in_half + column;
  const auto first = load<kWidth>(x, pack), second = load<kWidth>(x, pack + packs_in_half);
  int64_t position = tables.positions[head / heads];
  // As in torch's indexing.
  if (position < 0) position += tables.length;
  assert(0 <= position && position < tables.length);
  const int64_t angle = position * packs_in_half + column;
  const auto cos = load<kWidth>(tables.cos, angle), sin = load<kWidth>(tables.sin, angle);
  Pack<kWidth> new_first, new_second;
  for (int k = 0; k < kWidth; ++k) {
    new_first.lane[k] = first.lane[k] * cos.lane[k] - second.lane[k] * sin.lane[k];
    new_second.lane[k] = second.lane[k] * cos.lane[k] + first.lane[k] * sin.lane[k];
  }
  store(out, pack, new_first);
  store(out, pack + packs_in_half, new_second);
}

torch::Tensor rotate(torch::Tensor x, torch::Tensor positions, torch::Tensor cos, torch::Tensor sin) {
  check_tensor(x, torch::kBFloat16, x, "x");
  check_tensor(positions, torch::kLong, x, "positions");
  check_floats(cos, x, "cos");
  check_floats(sin, x, "sin");
  TORCH_CHECK(x.dim() == 3 && positions.numel() == x.size(0), "x must be [tokens, heads, head_dim]");
  TORCH_CHECK(cos.dim() == 2 && cos.sizes() == sin.sizes() && x.size(2) == 2 * cos.size(1),
              "the tables must have one column for each pair in a head");
  const c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty_like(x);
  if (x.numel() == 0) return out;
  const int64_t half = cos.size(1);
  const int width = fits_packs(x, half) && fits_packs(cos, half) && fits_packs(sin, half) ? 8 : 1;
  const int pairs = as_int(x.numel() / 2 / width);
  const Tables tables{positions.data_ptr<int64_t>(), cos.data_ptr<float>(), sin.data_ptr<float>(),
                      cos.size(0)};
  const auto kernel = width == 8 ? rotate_heads<8> : rotate_heads<1>;
  kernel<<<divide_up(pairs, kThreads), kThreads, 0, current_stream()>>>(
      x.data_ptr<BFloat16>(), tables, pairs, x.size(1), half / width, out.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("rotate", &rotate); }
