// Batch normalisation of a [rows, channels] matrix, in two steps: coefficients, then their use.
#pragma once

#include "kernel_tools.cuh"

// The rows of a [3, channels] tensor: y = (x - centre) * gain + bias.
enum Coefficient { kCentre, kGain, kBias };

// Sums x - shift and its square over this block's share of the rows. The shift is the middle row,
// which keeps the squares small however far the values are from zero.
template <int kWidth>
__global__ void sum_columns(const float* __restrict__ x, int64_t rows, int channels,
                            float2* __restrict__ partials) {
  __shared__ float2 sums[kThreads][kWidth];
  const int packs = channels / kWidth;
  const int pack = blockIdx.x * blockDim.x + threadIdx.x;
  float2 own[kWidth] = {};
  if (pack < packs) {
    const auto shift = load<kWidth>(x, rows / 2 * packs + pack);
#pragma unroll 4
    for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < rows; row += gridDim.y * blockDim.y) {
      const auto values = load<kWidth>(x, row * packs + pack);
      for (int k = 0; k < kWidth; ++k) {
        const float shifted = values.lane[k] - shift.lane[k];
        own[k].x += shifted;
        own[k].y += shifted * shifted;
      }
    }
  }
  for (int k = 0; k < kWidth; ++k) sums[threadIdx.y * blockDim.x + threadIdx.x][k] = own[k];
  __syncthreads();
  if (threadIdx.y >= kWidth || pack >= packs) return;
  float2 total = {};
  for (int y = 0; y < blockDim.y; ++y) {
    total.x += sums[y * blockDim.x + threadIdx.x][threadIdx.y].x;
    total.y += sums[y * blockDim.x + threadIdx.x][threadIdx.y].y;
  }
  partials[int64_t(pack * kWidth + threadIdx.y) * gridDim.y + blockIdx.y] = total;
}

struct Layer {
  // Multiplies x before it is normalised. May be null.
  const float* scale;
  const float* weight;
  const float* bias;
  float* running_mean;
  float* running_var;
  int64_t* batches;
  float momentum;
  float eps;
};

// One warp for each channel. Without partial sums it uses the running statistics.
__global__ void finish_columns(const float* __restrict__ x, int64_t rows, int channels,
                               const float2* partials, int parts, Layer layer, float* coefficients) {
  const int channel = (blockIdx.x * blockDim.x + threadIdx.x) / kWarp;
  if (channel >= channels) return;
  double sum = 0, squares = 0;
  for (int part = threadIdx.x % kWarp; part < parts; part += kWarp) {
    sum += partials[int64_t(channel) * parts + part].x;
    squares += partials[int64_t(channel) * parts + part].y;
  }
  sum = warp_sum(sum);
  squares = warp_sum(squares);
  if (threadIdx.x % kWarp != 0) return;

  const double scale = layer.scale ? layer.scale[channel] : 1;
  double centre = 0, mean = layer.running_mean[channel], variance = layer.running_var[channel];
  if (parts > 0) {
    centre = x[rows / 2 * channels + channel] + sum / rows;
    const double deviations = scale * scale * (squares - sum * sum / rows);
    layer.running_mean[channel] = mean + layer.momentum * (scale * centre - mean);
    layer.running_var[channel] = variance + layer.momentum * (deviations / (rows - 1) - variance);
    if (channel == 0) ++*layer.batches;
    mean = 0;
    variance = deviations / rows;
  }
  const double gain = layer.weight[channel] * rsqrt(variance + layer.eps);
  coefficients[kCentre * channels + channel] = centre;
  coefficients[kGain * channels + channel] = gain * scale;
  coefficients[kBias * channels + channel] = layer.bias[channel] - mean * gain;
}

template <int kWidth>
__device__ Pack<kWidth> normalised(const float* x, const float* coefficients, int64_t pack,
                                   int packs_in_row) {
  const int column = pack % packs_in_row;
  const auto centre = load<kWidth>(coefficients, kCentre * packs_in_row + column);
  const auto gain = load<kWidth>(coefficients, kGain * packs_in_row + column);
  const auto bias = load<kWidth>(coefficients, kBias * packs_in_row + column);
  auto values = load<kWidth>(x, pack);
  for (int k = 0; k < kWidth; ++k)
    values.lane[k] = (values.lane[k] - centre.lane[k]) * gain.lane[k] + bias.lane[k];
  return values;
}

// Adds a second normalised matrix where `other` isn't null.
template <int kWidth>
__global__ void normalise_rows(const float* __restrict__ x, const float* __restrict__ coefficients,
                               const float* __restrict__ other, const float* __restrict__ other_coefficients,
                               int64_t packs, int packs_in_row, bool relu, float* __restrict__ out) {
  const int64_t pack = int64_t(blockIdx.x) * kThreads + threadIdx.x;
  if (pack >= packs) return;
  auto values = normalised<kWidth>(x, coefficients, pack, packs_in_row);
  const auto added =
      other ? normalised<kWidth>(other, other_coefficients, pack, packs_in_row) : Pack<kWidth>{};
  for (int k = 0; k < kWidth; ++k) {
    const float sum = values.lane[k] + added.lane[k];
    // Written so that a NaN stays one.
    values.lane[k] = relu && sum < 0 ? 0 : sum;
  }
  store(out, pack, values);
}

inline torch::Tensor column_sums(const torch::Tensor& x) {
  const int64_t rows = x.size(0), channels = x.size(1);
  TORCH_CHECK(rows > 1, "training needs more than one value for each channel");
  const bool wide = fits_packs(x, channels);
  const int64_t packs = wide ? channels / 4 : channels;
  const int across = packs <= kWarp / 2 ? kWarp / 2 : kWarp;
  const dim3 block(across, kThreads / across);
  const int64_t columns = divide_up(packs, across);
  const dim3 grid(columns, std::min(divide_up(rows, block.y), divide_up(kMaxBlocks, columns)));
  auto partials = torch::empty({channels, int64_t(grid.y), 2}, x.options());
  const auto kernel = wide ? sum_columns<4> : sum_columns<1>;
  kernel<<<grid, block, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), rows, channels,
                                                                static_cast<float2*>(partials.data_ptr()));
  return partials;
}

// In training it also updates the running statistics and the count of batches.
inline torch::Tensor batch_norm_coefficients(const torch::Tensor& x,
                                             const std::optional<torch::Tensor>& scale,
                                             const torch::Tensor& weight, const torch::Tensor& bias,
                                             const torch::Tensor& running_mean,
                                             const torch::Tensor& running_var, const torch::Tensor& batches,
                                             bool training, float momentum, float eps) {
  check_floats(x, x, "x");
  TORCH_CHECK(x.dim() == 2 && x.size(1) > 0, "x must be a matrix of rows by channels");
  const int64_t rows = x.size(0), channels = x.size(1);
  for (const auto& tensor : {weight, bias, running_mean, running_var, scale.value_or(weight)}) {
    check_floats(tensor, x, "each of the layer's tensors");
    TORCH_CHECK(tensor.numel() == channels, "the layer must have ", channels, " channels");
  }
  TORCH_CHECK(batches.device() == x.device(), "the count of batches must be on the inputs' GPU");
  const c10::cuda::CUDAGuard guard(x.device());
  const auto partials = training ? column_sums(x) : torch::empty({channels, 0}, x.options());
  auto coefficients = torch::empty({3, channels}, x.options());
  const Layer layer{scale ? scale->data_ptr<float>() : nullptr,
                    weight.data_ptr<float>(),
                    bias.data_ptr<float>(),
                    running_mean.data_ptr<float>(),
                    running_var.data_ptr<float>(),
                    batches.data_ptr<int64_t>(),
                    momentum,
                    eps};
  finish_columns<<<divide_up(channels * kWarp, kThreads), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), rows, channels, static_cast<float2*>(partials.data_ptr()), partials.size(1), layer,
      coefficients.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return coefficients;
}

// `other` and its coefficients may be undefined.
inline torch::Tensor normalise(const torch::Tensor& x, const torch::Tensor& coefficients,
                               const torch::Tensor& other, const torch::Tensor& other_coefficients,
                               bool relu) {
  const auto checked = [&](const torch::Tensor& matrix, const torch::Tensor& its_coefficients) {
    check_floats(matrix, x, "each matrix");
    check_floats(its_coefficients, x, "the coefficients");
    TORCH_CHECK(x.dim() == 2 && matrix.sizes() == x.sizes() && its_coefficients.numel() == 3 * x.size(1),
                "the matrices and their coefficients must agree in shape");
    return fits_packs(matrix, x.size(1)) && fits_packs(its_coefficients, x.size(1));
  };
  const bool adds = other.defined();
  const int width = checked(x, coefficients) & (!adds || checked(other, other_coefficients)) ? 4 : 1;
  const c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty_like(x);
  if (x.numel() == 0) return out;
  const auto kernel = width == 4 ? normalise_rows<4> : normalise_rows<1>;
  kernel<<<divide_up(x.numel() / width, kThreads), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), coefficients.data_ptr<float>(), adds ? other.data_ptr<float>() : nullptr,
      adds ? other_coefficients.data_ptr<float>() : nullptr, x.numel() / width, x.size(1) / width, relu,
      out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
