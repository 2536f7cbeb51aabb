// Batch normalisation in three steps: each block's sums, each channel's Norm, and then the Norms' use.
#pragma once

#include "kernel_tools.cuh"

struct Sums {
  double count, values, squares;
};

struct alignas(kPackBytes) Norm {
  float centre, gain, bias;
  __device__ float operator()(float value) const { return (value - centre) * gain + bias; }
};

// One thread's sums for kWidth channels. They are taken about its first values, which keeps the squares
// small enough for floats however far the values are from zero.
template <int kWidth>
class Moments {
 public:
  __device__ void add(const Pack<kWidth>& values) {
    if (count_++ == 0) shift_ = values;
    for (int k = 0; k < kWidth; ++k) {
      const float shifted = values.lane[k] - shift_.lane[k];
      values_.lane[k] += shifted;
      squares_.lane[k] += shifted * shifted;
    }
  }

  // Writes the block's part of a [channels, gridDim.y] array. Channels run along x, and rows along y.
  __device__ void hand_in(int channels, Sums* parts) const {
    __shared__ Sums of_threads[kThreads][kWidth];
    for (int k = 0; k < kWidth; ++k) {
      const double shift = shift_.lane[k], sum = values_.lane[k];
      of_threads[threadIdx.y * blockDim.x + threadIdx.x][k] = {
          double(count_), sum + count_ * shift, squares_.lane[k] + shift * (2 * sum + count_ * shift)};
    }
    __syncthreads();
    const int channel = (blockIdx.x * blockDim.x + threadIdx.x) * kWidth + threadIdx.y;
    if (threadIdx.y >= kWidth || channel >= channels) return;
    Sums total = {};
#pragma unroll 1
    for (int y = 0; y < blockDim.y; ++y) {
      const Sums& part = of_threads[y * blockDim.x + threadIdx.x][threadIdx.y];
      total = {total.count + part.count, total.values + part.values, total.squares + part.squares};
    }
    parts[int64_t(channel) * gridDim.y + blockIdx.y] = total;
  }

 private:
  Pack<kWidth> shift_ = {}, values_ = {}, squares_ = {};
  int count_ = 0;
};

template <int kWidth>
__global__ void sum_columns(const float* __restrict__ x, int64_t rows, int channels,
                            Sums* __restrict__ parts) {
  const int packs = channels / kWidth, pack = blockIdx.x * blockDim.x + threadIdx.x;
  const int step = gridDim.y * blockDim.y;
  Moments<kWidth> moments;
  if (pack < packs) {
#pragma unroll 4
    for (int64_t row = blockIdx.y * blockDim.y + threadIdx.y; row < rows; row += step) {
      moments.add(load<kWidth>(x, row * packs + pack));
    }
  }
  moments.hand_in(channels, parts);
}

// The layer sees (x + offset) * scale. Either may be null.
struct Layer {
  const float *offset, *scale, *weight, *bias;
  float *running_mean, *running_var;
  int64_t* batches;
  float momentum, eps;
};

// One thread calls it for each channel. It updates the running statistics, or uses them if `all` is empty.
__device__ inline Norm norm_of(const Sums& all, const Layer& layer, int channel) {
  const double offset = layer.offset ? layer.offset[channel] : 0,
               scale = layer.scale ? layer.scale[channel] : 1;
  double centre = -offset, mean = layer.running_mean[channel], variance = layer.running_var[channel];
  if (all.count > 0) {
    centre = all.values / all.count;
    const double deviations = scale * scale * (all.squares - all.values * centre);
    layer.running_mean[channel] = mean + layer.momentum * (scale * (centre + offset) - mean);
    layer.running_var[channel] = variance + layer.momentum * (deviations / (all.count - 1) - variance);
    if (channel == 0) ++*layer.batches;
    mean = 0;
    variance = deviations / all.count;
  }
  const double gain = layer.weight[channel] * rsqrt(variance + layer.eps);
  return {float(centre), float(gain * scale), float(layer.bias[channel] - mean * gain)};
}

// One warp for each channel.
__global__ void find_norms(const Sums* __restrict__ sums, int parts, int channels, Layer layer, Norm* norms) {
  const int channel = (blockIdx.x * blockDim.x + threadIdx.x) / kWarp;
  if (channel >= channels) return;
  Sums all = {};
#pragma unroll 4
  for (int part = threadIdx.x % kWarp; part < parts; part += kWarp) {
    const Sums one = sums[int64_t(channel) * parts + part];
    all = {all.count + one.count, all.values + one.values, all.squares + one.squares};
  }
  all = {warp_sum(all.count), warp_sum(all.values), warp_sum(all.squares)};
  if (threadIdx.x % kWarp == 0) norms[channel] = norm_of(all, layer, channel);
}

inline torch::Tensor empty_sums(const torch::Tensor& like, int64_t rows, int64_t channels, int64_t parts) {
  TORCH_CHECK(rows > 1, "training needs more than one value for each channel");
  return torch::empty({channels, parts, sizeof(Sums) / sizeof(double)}, like.options().dtype(torch::kDouble));
}

// Of a tensor whose last dimension is the channels.
inline torch::Tensor column_sums(const torch::Tensor& x) {
  check_floats(x, x, "x");
  TORCH_CHECK(x.dim() > 1 && x.numel() > 0, "x must have rows and channels");
  const c10::cuda::CUDAGuard guard(x.device());
  const int64_t channels = as_int(x.size(-1)), rows = x.numel() / channels;
  const bool wide = fits_packs(x, channels);
  const dim3 block(kWarp / 2, kThreads / (kWarp / 2));
  const int64_t columns = divide_up(wide ? channels / 4 : channels, block.x);
  const dim3 grid(columns, std::min(divide_up(rows, block.y), divide_up(kMaxBlocks, columns)));
  auto sums = empty_sums(x, rows, channels, grid.y);
  const auto kernel = wide ? sum_columns<4> : sum_columns<1>;
  kernel<<<grid, block, 0, current_stream()>>>(x.data_ptr<float>(), rows, channels,
                                               static_cast<Sums*>(sums.data_ptr()));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return sums;
}

// A batch norm's weight, bias, running mean, running variance and count of batches.
using State = std::vector<torch::Tensor>;

inline float* channel_floats(const torch::Tensor& tensor, const torch::Tensor& like, int64_t channels) {
  check_floats(tensor, like, "each of the layer's tensors");
  TORCH_CHECK(tensor.numel() == channels, "the layer must have ", channels, " channels");
  return tensor.data_ptr<float>();
}

inline Layer describe_layer(const State& state, float momentum, float eps, const torch::Tensor& like,
                            int64_t channels) {
  const auto floats = [&](int which) { return channel_floats(state.at(which), like, channels); };
  check_tensor(state.at(4), torch::kLong, like, "the count of batches");
  return {nullptr,  nullptr, floats(0), floats(1), floats(2), floats(3), state[4].data_ptr<int64_t>(),
          momentum, eps};
}

// Given sums, as in training, it also updates the running statistics and the count of batches.
inline torch::Tensor channel_norms(const std::optional<torch::Tensor>& sums,
                                   const std::optional<torch::Tensor>& offset,
                                   const std::optional<torch::Tensor>& scale, const State& state,
                                   float momentum, float eps) {
  const torch::Tensor& weight = state.at(0);
  const int64_t channels = weight.numel();
  if (sums) check_tensor(*sums, torch::kDouble, weight, "the sums");
  TORCH_CHECK(!sums || sums->size(0) == channels, "the input must have ", channels, " channels");
  Layer layer = describe_layer(state, momentum, eps, weight, channels);
  if (offset) layer.offset = channel_floats(*offset, weight, channels);
  if (scale) layer.scale = channel_floats(*scale, weight, channels);
  const c10::cuda::CUDAGuard guard(weight.device());
  auto norms = torch::empty({channels, sizeof(Norm) / sizeof(float)}, weight.options());
  find_norms<<<divide_up(channels * kWarp, kThreads), kThreads, 0, current_stream()>>>(
      sums ? static_cast<const Sums*>(sums->data_ptr()) : nullptr, sums ? sums->size(1) : 0, channels, layer,
      static_cast<Norm*>(norms.data_ptr()));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return norms;
}

inline const Norm* checked_norms(const torch::Tensor& norms, const torch::Tensor& like, int64_t channels) {
  check_floats(norms, like, "the norms");
  TORCH_CHECK(norms.nbytes() == channels * sizeof(Norm), "there must be norms for ", channels, " channels");
  return static_cast<const Norm*>(norms.data_ptr());
}
