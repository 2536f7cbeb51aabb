// Puts the weights in the form that the fused kernels want, with the narrow convolutions' norms folded in.
#pragma once

#include "patch_products.cuh"
#include "tensor_cores.cuh"

constexpr int kImageChannels = 3, kChannels = kRowHalves, kFirstTaps = kImageChannels * kPatchArea;
// The first product's depth, padded.
constexpr int kFirstDepth = 32;

// A hidden channel is product * factor + offset. The first term is at most `reach` times the largest input.
struct alignas(kPackBytes) HiddenChannel {
  float factor, offset, reach;
};

struct alignas(kPackBytes) FusedWeights {
  // A row for each tap and output channel.
  __half second[kPatchArea * kChannels * kChannels];
  // In the order in which the lanes need them.
  __half first[kChannels][kFirstDepth];
  HiddenChannel hidden[kChannels];
  // What undoes each output channel's scale.
  float unscale[kChannels];
  // The normalised shortcut is the inputs times the first rows, plus the last.
  float shortcut[kImageChannels + 1][kChannels];
};

// A convolution of the input, and its batch norm. `products` is null unless that is training.
struct NarrowLayer {
  Convolution conv;
  Layer layer;
  const double* products;

  // A whole warp calls it. Only its first lane gets the answer.
  template <int kSize>
  __device__ Norm norm(int channel) const {
    const Sums all = products ? weighed_products<kSize>(conv, products, channel) : Sums{};
    return threadIdx.x % kWarp == 0 ? norm_of(all, layer, channel) : Norm{};
  }
};

// The tap that a lane multiplies as the `slot`-th of its eight.
__device__ inline int tap_of(int lane, int slot) { return slot / 2 * 8 + lane % 4 * 2 + slot % 2; }

__device__ inline void prepare_first(const NarrowLayer& first, int channel, FusedWeights* out) {
  const int lane = threadIdx.x % kWarp, tap = tap_of(lane / 8, lane % 8);
  const float own = tap < kFirstTaps ? first.conv.weight[channel * kFirstTaps + tap] : 0;
  const float reach = warp_sum(fabsf(own)), scale = scale_for_halves(reach);
  out->first[channel][lane] = __float2half(own * scale);
  const Norm norm = first.norm<kPatchSide>(channel);
  if (lane == 0) out->hidden[channel] = {norm.gain / scale, norm(0), reach * fabsf(norm.gain)};
}

__device__ inline void prepare_shortcut(const NarrowLayer& shortcut, int channel, FusedWeights* out) {
  const Norm norm = shortcut.norm<1>(channel);
  if (threadIdx.x % kWarp != 0) return;
  for (int k = 0; k < kImageChannels; ++k) {
    out->shortcut[k][channel] = shortcut.conv.weight[channel * kImageChannels + k] * norm.gain;
  }
  out->shortcut[kImageChannels][channel] = norm(0);
}

// One block for each output channel, and one thread for each of its weights. `second` has the channels last.
__global__ void prepare_weights(NarrowLayer first, const float* __restrict__ second, NarrowLayer shortcut,
                                FusedWeights* __restrict__ out) {
  const int channel = blockIdx.x, warp = threadIdx.x / kWarp;
  const float weight = second[channel * blockDim.x + threadIdx.x];
  if (warp == 0) prepare_first(first, channel, out);
  if (warp == 1) prepare_shortcut(shortcut, channel, out);
  const float scale = scale_for_halves(block_max(fabsf(weight)));
  // In this order, the four sums that a lane gets from two products are neighbouring channels.
  const int row = channel / 16 * 16 + channel / 2 % 2 * 8 + channel / 4 % 4 * 2 + channel % 2;
  out->second[swizzled(threadIdx.x / kChannels * kChannels + row, threadIdx.x % kChannels)] =
      __float2half(weight * scale);
  if (threadIdx.x == 0) out->unscale[channel] = 1 / scale;
}
