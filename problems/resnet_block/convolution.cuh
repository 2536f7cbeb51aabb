// A direct convolution for inputs of few channels, as one tile of pixels by channels in a block's registers.
#pragma once

#include "kernel_tools.cuh"

// Each thread has kOwnPixels neighbouring pixels of kOwnChannels channels. Channels run along threadIdx.x.
constexpr int kOwnChannels = 4, kOwnPixels = 8;
constexpr int kAcross = 16, kDown = kThreads / kAcross;
constexpr int kTileChannels = kAcross * kOwnChannels, kTilePixels = kDown * kOwnPixels;
// Input channels that pass through shared memory together: an image's three.
constexpr int kStagedChannels = 3;

using Tile = Pack<kOwnChannels>[kOwnPixels];

// Square, and padded by half its size. The input is NCHW. Pixels are counted over the whole batch.
struct Convolution {
  const float *x, *weight;
  int in_channels, height, width, stride;
  int out_channels, out_height, out_width, pixels;
};

// The first input of a tile or a patch. It may lie in the padding.
struct Corner {
  int image, top, left;
};

__device__ inline Corner patch_corner(const Convolution& conv, int pixel, int size) {
  const int line = pixel / conv.out_width, image = line / conv.out_height;
  return {image, (line - image * conv.out_height) * conv.stride - size / 2,
          (pixel - line * conv.out_width) * conv.stride - size / 2};
}

template <int kSize>
struct alignas(kPackBytes) Stage {
  static constexpr int kTaps = kStagedChannels * kSize * kSize;
  float inputs[kTaps][kTilePixels];
  // Padded, since neighbouring threads write down a column.
  float weights[kTaps][kTileChannels + kOwnChannels];

  __device__ void fill_inputs(const Convolution& conv, int thread, int tile, int first_channel) {
    const int slot = thread % kTilePixels, pixel = tile * kTilePixels + slot;
    const auto [image, top, left] = patch_corner(conv, pixel, kSize);
    for (int row = thread / kTilePixels; row < kStagedChannels * kSize; row += kThreads / kTilePixels) {
      const int channel = first_channel + row / kSize, y = top + row % kSize;
      const bool has_row = pixel < conv.pixels && channel < conv.in_channels && 0 <= y && y < conv.height;
      const int64_t start = ((int64_t(image) * conv.in_channels + channel) * conv.height + y) * conv.width;
      for (int dx = 0; dx < kSize; ++dx) {
        const int x = left + dx;
        inputs[row * kSize + dx][slot] = has_row && 0 <= x && x < conv.width ? __ldg(conv.x + start + x) : 0;
      }
    }
  }

  __device__ void fill_weights(const Convolution& conv, int thread, int first_channel) {
    const int all_taps = conv.in_channels * kSize * kSize;
    for (int i = thread; i < kTaps * kTileChannels; i += kThreads) {
      const int channel = blockIdx.x * kTileChannels + i / kTaps,
                tap = first_channel * kSize * kSize + i % kTaps;
      const bool exists = channel < conv.out_channels && tap < all_taps;
      weights[i % kTaps][i / kTaps] = exists ? __ldg(conv.weight + channel * all_taps + tap) : 0;
    }
  }
};

// The whole block calls it. `keeps_weights` says that its last call was for the same convolution.
template <int kSize>
__device__ void convolve(const Convolution& conv, int tile, bool keeps_weights, Tile& sums) {
  __shared__ Stage<kSize> stage;
  const int thread = threadIdx.y * kAcross + threadIdx.x;
  for (auto& pixel : sums) pixel = {};
  for (int channel = 0; channel < conv.in_channels; channel += kStagedChannels) {
    __syncthreads();
    stage.fill_inputs(conv, thread, tile, channel);
    if (!keeps_weights || conv.in_channels > kStagedChannels) stage.fill_weights(conv, thread, channel);
    __syncthreads();
#pragma unroll(kSize)
    for (int tap = 0; tap < stage.kTaps; ++tap) {
      const auto inputs = load<kOwnPixels>(stage.inputs[tap], threadIdx.y);
      const auto weights = load<kOwnChannels>(stage.weights[tap], threadIdx.x);
      for (int pixel = 0; pixel < kOwnPixels; ++pixel) {
        for (int k = 0; k < kOwnChannels; ++k) sums[pixel].lane[k] += inputs.lane[pixel] * weights.lane[k];
      }
    }
  }
}

inline Convolution describe(const torch::Tensor& x, const torch::Tensor& weight, int stride, int size) {
  check_floats(x, x, "x");
  check_floats(weight, x, "the weight");
  TORCH_CHECK(x.dim() == 4 && x.numel() > 0 && stride > 0, "x must be a batch of images");
  TORCH_CHECK(weight.dim() == 4 && weight.size(1) == x.size(1), "x must have the weight's input channels");
  TORCH_CHECK(weight.size(2) == size && weight.size(3) == size, "the weight must be ", size, " by ", size);
  const int height = as_int(x.size(2)), width = as_int(x.size(3));
  const int out_height = divide_up(height, stride), out_width = divide_up(width, stride);
  return {x.data_ptr<float>(),
          weight.data_ptr<float>(),
          as_int(x.size(1)),
          height,
          width,
          stride,
          as_int(weight.size(0)),
          out_height,
          out_width,
          as_int(x.size(0) * out_height * out_width)};
}
