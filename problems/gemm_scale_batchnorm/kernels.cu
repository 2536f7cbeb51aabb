// A scaled float is a half, high, plus a remainder, low, that is 2,000 times smaller. So x w is nearly
//   x_high w_high + (x_low w_high + x_high w_low).
// The correction in brackets needs only a few digits, so it is one product of 8-bit floats, at twice the
// speed.
#include <cuda_fp8.h>

#include "batch_norm.cuh"
#include "held_row.cuh"

using at::BFloat16;
using at::Half;

// These bring both factors of the correction below 256, where 8-bit floats have their widest range.
constexpr float kHighScale = 1.f / 128, kLowScale = 32;

// A larger block would leave each thread too few registers.
constexpr int kMaxSplitThreads = 512;

struct Split {
  Half* high;
  void* corrections;
  // For each row, what undoes its scale.
  float* unscale;
  // Null for x.
  const float* bias;
  float* offsets;
};

// One block for each row. A row of x is taken less the centre, and its corrections are [low, high]. Those of
// the weights are [high, low], and a row's offset is what is left out of the product: centre . row + bias.
template <int kWidth, bool kWeights, typename Small>
__global__ void __launch_bounds__(kMaxSplitThreads)
    split_rows(const float* __restrict__ rows, const float* __restrict__ centre, int depth, Split out) {
  const int64_t start = int64_t(blockIdx.x) * depth;
  const auto row = hold_row<kWidth>(depth, [=](int pack) {
    auto values = load<kWidth>(rows + start, pack);
    if (kWeights) return values;
    const auto centres = load<kWidth>(centre, pack);
    for (int k = 0; k < kWidth; ++k) values.lane[k] -= centres.lane[k];
    return values;
  });
  const float scale = scale_for_halves(row.max([](float value) { return fabsf(value); }));
  Small* const corrections = static_cast<Small*>(out.corrections) + 2 * start;
  float dot = 0;
  row.for_each([&](int pack, const Pack<kWidth>& values) {
    const auto centres = kWeights ? load<kWidth>(centre, pack) : Pack<kWidth>{};
    Pack<kWidth> high, small_high, small_low;
    for (int k = 0; k < kWidth; ++k) {
      high.lane[k] = values.lane[k] * scale;
      small_high.lane[k] = high.lane[k] * kHighScale;
      small_low.lane[k] = (high.lane[k] - float(Half(high.lane[k]))) * kLowScale;
      dot += values.lane[k] * centres.lane[k];
    }
    store(out.high + start, pack, high);
    store(corrections, pack, kWeights ? small_high : small_low);
    store(corrections + depth, pack, kWeights ? small_low : small_high);
  });
  if (threadIdx.x == 0) out.unscale[blockIdx.x] = 1 / scale;
  if (!kWeights) return;
  dot = block_sum(dot);
  if (threadIdx.x == 0) out.offsets[blockIdx.x] = dot + out.bias[blockIdx.x];
}

template <int kWidth>
__global__ void correct_rows(float* __restrict__ x, const BFloat16* __restrict__ corrections,
                             const float* __restrict__ of_rows, const float* __restrict__ of_columns,
                             int rows, int packs) {
  const int pack = blockIdx.x * kThreads + threadIdx.x;
  if (pack >= packs) return;
  const auto unscale = load<kWidth>(of_columns, pack);
#pragma unroll 4
  for (int64_t row = blockIdx.y; row < rows; row += gridDim.y) {
    auto values = load<kWidth>(x, row * packs + pack);
    const auto added = load<kWidth>(corrections, row * packs + pack);
    for (int k = 0; k < kWidth; ++k) {
      values.lane[k] += added.lane[k] * (1 / (kHighScale * kLowScale));
      values.lane[k] = values.lane[k] * of_rows[row] * unscale.lane[k];
    }
    store(x, row * packs + pack, values);
  }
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

template <bool kWeights, typename Small>
void start_splitting(const torch::Tensor& matrix, const torch::Tensor& centre, const Split& out) {
  const int depth = as_int(matrix.size(1));
  const bool wide = fits_packs(matrix, depth) && fits_packs(centre, depth);
  const auto kernel = wide ? split_rows<4, kWeights, Small> : split_rows<1, kWeights, Small>;
  const int threads = std::min(kMaxSplitThreads, (wide ? threads_to_hold<4> : threads_to_hold<1>)(depth));
  kernel<<<as_int(matrix.size(0)), threads, 0, current_stream()>>>(matrix.data_ptr<float>(),
                                                                   centre.data_ptr<float>(), depth, out);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

// The halves, the corrections, and what undoes each row's scale. Without `in_fp8`, the corrections are bf16.
using Parts = std::tuple<torch::Tensor, torch::Tensor, torch::Tensor>;

template <bool kWeights>
Parts split(const torch::Tensor& matrix, const torch::Tensor& centre, bool in_fp8, const float* bias,
            float* offsets) {
  check_floats(centre, centre, "the centre");
  check_floats(matrix, centre, "each matrix");
  TORCH_CHECK(matrix.dim() == 2 && matrix.size(1) == centre.numel(), "the matrices must agree in depth");
  const c10::cuda::CUDAGuard guard(matrix.device());
  const int64_t rows = matrix.size(0), depth = matrix.size(1);
  const auto options = matrix.options();
  auto high = torch::empty({rows, depth}, options.dtype(torch::kHalf)),
       unscale = torch::empty({rows}, options);
  auto corrections =
      torch::empty({rows, 2 * depth}, options.dtype(in_fp8 ? torch::kFloat8_e4m3fn : torch::kBFloat16));
  const Split out{high.data_ptr<Half>(), corrections.data_ptr(), unscale.data_ptr<float>(), bias, offsets};
  const auto start = in_fp8 ? start_splitting<kWeights, __nv_fp8_e4m3> : start_splitting<kWeights, BFloat16>;
  if (rows > 0) start(matrix, centre, out);
  return {high, corrections, unscale};
}

Parts split_inputs(torch::Tensor x, torch::Tensor centre, bool in_fp8) {
  return split<false>(x, centre, in_fp8, nullptr, nullptr);
}

std::tuple<Parts, torch::Tensor> split_weights(torch::Tensor weight, torch::Tensor bias, torch::Tensor centre,
                                               bool in_fp8) {
  check_floats(bias, weight, "the bias");
  TORCH_CHECK(bias.numel() == weight.size(0), "the bias must have one value for each row of the weights");
  auto offsets = torch::empty_like(bias);
  return {split<true>(weight, centre, in_fp8, bias.data_ptr<float>(), offsets.data_ptr<float>()), offsets};
}

// Starts one thread for each pack of a row of x, and lets the blocks share out the rows.
template <typename Kernel, typename... Arguments>
torch::Tensor update_in_place(const torch::Tensor& x, Kernel wide_kernel, Kernel narrow_kernel,
                              Arguments... arguments) {
  check_floats(x, x, "x");
  TORCH_CHECK(x.dim() == 2, "x must be a matrix");
  if (x.numel() == 0) return x;
  const c10::cuda::CUDAGuard guard(x.device());
  const int rows = as_int(x.size(0)), channels = as_int(x.size(1));
  const bool wide = fits_packs(x, channels);
  const int packs = wide ? channels / 4 : channels;
  const auto kernel = wide ? wide_kernel : narrow_kernel;
  kernel<<<dim3(divide_up(packs, kThreads), std::min(rows, kThreads)), kThreads, 0, current_stream()>>>(
      x.data_ptr<float>(), arguments..., rows, packs);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return x;
}

torch::Tensor correct_in_place(torch::Tensor x, torch::Tensor corrections, torch::Tensor of_rows,
                               torch::Tensor of_columns) {
  check_tensor(corrections, torch::kBFloat16, x, "the corrections");
  check_floats(of_rows, x, "the rows' scales");
  check_floats(of_columns, x, "the columns' scales");
  TORCH_CHECK(
      corrections.sizes() == x.sizes() && of_rows.numel() == x.size(0) && of_columns.numel() == x.size(-1),
      "the corrections and the scales must fit x");
  return update_in_place(x, correct_rows<4>, correct_rows<1>, corrections.data_ptr<BFloat16>(),
                         of_rows.data_ptr<float>(), of_columns.data_ptr<float>());
}

torch::Tensor normalise_in_place(torch::Tensor x, torch::Tensor norms) {
  return update_in_place(x, normalise_rows<4>, normalise_rows<1>, checked_norms(norms, x, x.size(-1)));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("split_inputs", &split_inputs);
  m.def("split_weights", &split_weights);
  m.def("correct_in_place", &correct_in_place);
  m.def("column_sums", &column_sums);
  m.def("channel_norms", &channel_norms);
  m.def("normalise_in_place", &normalise_in_place);
}
