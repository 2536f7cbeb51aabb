// A float is nearly the sum of two bfloat16s, high + low. Tensor cores then give x w as
//   x_low w_high + x_high w_low + x_high w_high,
// which is one bfloat16 product of three times the depth. The small terms come first, where they round least.
#include "batch_norm.cuh"

using at::BFloat16;

// One block for each row. A row of x becomes [low, high, high] of x - centre. A row of the weights becomes
// [high, low, high], and its offset is what that leaves out of the product: centre . row + bias.
template <int kWidth, bool kWeights>
__global__ void split_rows(const float* __restrict__ rows, const float* __restrict__ centre,
                           const float* __restrict__ bias, int depth, BFloat16* __restrict__ out,
                           float* __restrict__ offsets) {
  rows += int64_t(blockIdx.x) * depth;
  out += int64_t(blockIdx.x) * depth * 3;
  const int packs = depth / kWidth;
  float dot = 0;
#pragma unroll 4
  for (int pack = threadIdx.x; pack < packs; pack += kThreads) {
    const auto values = load<kWidth>(rows, pack), centres = load<kWidth>(centre, pack);
    Pack<kWidth> high, low;
    for (int k = 0; k < kWidth; ++k) {
      const float value = kWeights ? values.lane[k] : values.lane[k] - centres.lane[k];
      high.lane[k] = BFloat16(value);
      low.lane[k] = value - high.lane[k];
      dot += value * centres.lane[k];
    }
    store(out, pack, kWeights ? high : low);
    store(out + depth, pack, kWeights ? low : high);
    store(out + 2 * depth, pack, high);
  }
  if (!kWeights) return;
  dot = block_sum(dot);
  if (threadIdx.x == 0) offsets[blockIdx.x] = dot + bias[blockIdx.x];
}

template <int kWidth>
__global__ void normalise_rows(float* __restrict__ x, const Norm* __restrict__ norms, int rows, int packs) {
  const int pack = blockIdx.x * kThreads + threadIdx.x;
  if (pack >= packs) return;
  Norm own[kWidth];
  for (int k = 0; k < kWidth; ++k) own[k] = norms[pack * kWidth + k];
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    auto values = load<kWidth>(x, row * packs + pack);
    for (int k = 0; k < kWidth; ++k) values.lane[k] = own[k](values.lane[k]);
    store(x, row * packs + pack, values);
  }
}

template <bool kWeights>
torch::Tensor split(const torch::Tensor& matrix, const torch::Tensor& centre, const float* bias,
                    float* offsets) {
  check_floats(centre, centre, "the centre");
  check_floats(matrix, centre, "each matrix");
  TORCH_CHECK(matrix.dim() == 2 && matrix.size(1) == centre.numel(), "the matrices must agree in depth");
  const c10::cuda::CUDAGuard guard(matrix.device());
  const int rows = as_int(matrix.size(0)), depth = as_int(matrix.size(1));
  auto out = torch::empty({rows, int64_t(depth) * 3}, matrix.options().dtype(torch::kBFloat16));
  if (rows == 0) return out;
  const bool wide = fits_packs(matrix, depth) && fits_packs(centre, depth);
  const auto kernel = wide ? split_rows<4, kWeights> : split_rows<1, kWeights>;
  kernel<<<rows, kThreads, 0, current_stream()>>>(matrix.data_ptr<float>(), centre.data_ptr<float>(), bias,
                                                  depth, out.data_ptr<BFloat16>(), offsets);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

torch::Tensor split_inputs(torch::Tensor x, torch::Tensor centre) {
  return split<false>(x, centre, nullptr, nullptr);
}

std::tuple<torch::Tensor, torch::Tensor> split_weights(torch::Tensor weight, torch::Tensor bias,
                                                       torch::Tensor centre) {
  check_floats(bias, weight, "the bias");
  TORCH_CHECK(bias.numel() == weight.size(0), "the bias must have one value for each row of the weights");
  auto offsets = torch::empty_like(bias);
  return {split<true>(weight, centre, bias.data_ptr<float>(), offsets.data_ptr<float>()), offsets};
}

torch::Tensor normalise_in_place(torch::Tensor x, torch::Tensor norms) {
  check_floats(x, x, "x");
  TORCH_CHECK(x.dim() == 2, "x must be a matrix");
  if (x.numel() == 0) return x;
  const c10::cuda::CUDAGuard guard(x.device());
  const int rows = as_int(x.size(0)), channels = as_int(x.size(1));
  const bool wide = fits_packs(x, channels);
  const int packs = wide ? channels / 4 : channels;
  const auto kernel = wide ? normalise_rows<4> : normalise_rows<1>;
  kernel<<<dim3(divide_up(packs, kThreads), std::min(rows, kThreads)), kThreads, 0, current_stream()>>>(
      x.data_ptr<float>(), checked_norms(norms, x, channels), rows, packs);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return x;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("split_inputs", &split_inputs);
  m.def("split_weights", &split_weights);
  m.def("column_sums", &column_sums);
  m.def("channel_norms", &channel_norms);
  m.def("normalise_in_place", &normalise_in_place);
}
