// A convolution's mean and variance without the convolution. Each output is a patch of the input times the
// weights, so its sums follow from the products of each patch's values with each other, for every channel.
#pragma once

#include "batch_norm.cuh"
#include "convolution.cuh"

constexpr int kQuad = 4, kPatchSide = 3, kPatchArea = kPatchSide * kPatchSide;
constexpr int kStagedFloats = 8192;

// A patch ends with a 1, whose products are the plain sums. It is padded to an odd number of quads, so that
// neighbouring patches start in different banks of shared memory.
__host__ __device__ inline int quads_in_patch(int in_channels) {
  return (in_channels * kPatchArea / kQuad + 1) | 1;
}

// Products are taken about this.
__device__ inline float shift_of(const Convolution& conv) {
  const int images = conv.pixels / (conv.out_height * conv.out_width);
  const int64_t count = int64_t(images) * conv.in_channels * conv.height * conv.width;
  return rough_mean(conv.x, count);
}

__device__ inline void stage_patch(const Convolution& conv, int pixel, float shift, float* patch) {
  const auto [image, top, left] = patch_corner(conv, pixel, kPatchSide);
#pragma unroll 3
  for (int channel = 0; channel < conv.in_channels; ++channel) {
    const float* plane = conv.x + (int64_t(image) * conv.in_channels + channel) * conv.height * conv.width;
#pragma unroll
    for (int tap = 0; tap < kPatchArea; ++tap) {
      const int y = top + tap / kPatchSide, x = left + tap % kPatchSide;
      const bool exists = 0 <= y && y < conv.height && 0 <= x && x < conv.width;
      patch[channel * kPatchArea + tap] = (exists ? __ldg(plane + int64_t(y) * conv.width + x) : 0) - shift;
    }
  }
}

// Adds to the upper half of a zeroed square matrix. Each lane has one pair of quads, and warps share out
// the pixels.
__global__ void __launch_bounds__(kThreads, 4)
    sum_patch_products(Convolution conv, int tile_pixels, double* __restrict__ products) {
  __shared__ alignas(kPackBytes) float staged[kStagedFloats];
  const int quads = quads_in_patch(conv.in_channels), length = quads * kQuad;
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  int row = 0, column = blockIdx.x * kWarp + lane;
  for (; column >= quads && row < quads; column += ++row) column -= quads;
  const bool has_pair = row < quads;
  if (!has_pair) row = column = 0;

  const float shift = shift_of(conv);
  float* patch = staged + threadIdx.x * length;
  for (int tap = conv.in_channels * kPatchArea; threadIdx.x < tile_pixels && tap < length; ++tap) {
    patch[tap] = tap == conv.in_channels * kPatchArea;
  }
  Pack<kQuad * kQuad> sums = {};
  for (int first = blockIdx.y * tile_pixels; first < conv.pixels; first += gridDim.y * tile_pixels) {
    const int count = min(tile_pixels, conv.pixels - first);
    if (threadIdx.x < count) stage_patch(conv, first + threadIdx.x, shift, patch);
    __syncthreads();
#pragma unroll 8
    for (int pixel = warp; pixel < count; pixel += kThreads / kWarp) {
      const auto down = load<kQuad>(staged, pixel * quads + row);
      const auto across = load<kQuad>(staged, pixel * quads + column);
      for (int k = 0; k < kQuad * kQuad; ++k) sums.lane[k] += down.lane[k / kQuad] * across.lane[k % kQuad];
    }
    __syncthreads();
  }

  for (int k = 0; k < kQuad * kQuad; ++k) staged[k * kThreads + threadIdx.x] = sums.lane[k];
  __syncthreads();
  for (int k = warp; has_pair && k < kQuad * kQuad; k += kThreads / kWarp) {
    double total = 0;
    for (int other = lane; other < kThreads; other += kWarp) total += staged[k * kThreads + other];
    atomicAdd(&products[(row * kQuad + k / kQuad) * length + column * kQuad + k % kQuad], total);
  }
}

// A whole warp calls it for one output channel. A convolution of size 1 has only the middle of each patch.
template <int kSize>
__device__ Sums weighed_products(const Convolution& conv, const double* products, int channel) {
  const int taps = conv.in_channels * kSize * kSize, one = conv.in_channels * kPatchArea;
  const int length = quads_in_patch(conv.in_channels) * kQuad;
  const auto place = [](int tap) { return kSize == 1 ? tap * kPatchArea + kPatchArea / 2 : tap; };
  const float* weights = conv.weight + int64_t(channel) * taps;
  const double shift = shift_of(conv);
  double offset = 0, values = 0, squares = 0;
  for (int tap = threadIdx.x % kWarp; tap < taps; tap += kWarp) {
    const double weight = weights[tap];
    offset += weight * shift;
    values += weight * products[place(tap) * length + one];
#pragma unroll 9
    for (int other = 0; other < taps; ++other) {
      squares += weight * weights[other] * products[place(min(tap, other)) * length + place(max(tap, other))];
    }
  }
  offset = warp_sum(offset), values = warp_sum(values), squares = warp_sum(squares);
  const double count = conv.pixels;
  return {count, values + count * offset, squares + offset * (2 * values + count * offset)};
}

// One warp for each output channel.
template <int kSize>
__global__ void weigh_products(Convolution conv, const double* __restrict__ products,
                               Sums* __restrict__ sums) {
  const Sums all = weighed_products<kSize>(conv, products, blockIdx.x);
  if (threadIdx.x == 0) sums[blockIdx.x] = all;
}

inline const double* checked_products(const torch::Tensor& products, const torch::Tensor& x,
                                      const Convolution& conv) {
  const int64_t length = quads_in_patch(conv.in_channels) * kQuad;
  check_tensor(products, torch::kDouble, x, "the products");
  TORCH_CHECK(products.numel() == length * length, "the products must be those of x");
  TORCH_CHECK(conv.pixels > 1, "training needs more than one value for each channel");
  return products.data_ptr<double>();
}
