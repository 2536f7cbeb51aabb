// The last pass after the fused kernel: out = relu(norm(out) + shortcut), with the channels last.
#pragma once

#include "fused_weights.cuh"

// Each thread has one pack of channels, at this many pixels.
constexpr int kFinishedPixels = 4, kPixelPacks = kChannels / 4;
constexpr int kPixelsAtOnce = kThreads / kPixelPacks, kBlockPixels = kPixelsAtOnce * kFinishedPixels;

__global__ void __launch_bounds__(kThreads)
    finish_block(Convolution conv, const FusedWeights* __restrict__ prepared, const Norm* __restrict__ norms,
                 float* __restrict__ out) {
  const int plane = conv.height * conv.width, blocks_in_image = (plane + kBlockPixels - 1) / kBlockPixels;
  // Backwards, because what was written last is still in the cache.
  const int block = gridDim.x - 1 - blockIdx.x, image = block / blocks_in_image;
  const int first = block % blocks_in_image * kBlockPixels + threadIdx.x / kPixelPacks;
  const int pack = threadIdx.x % kPixelPacks;
  const float* x = conv.x + int64_t(image) * kImageChannels * plane;
  out += int64_t(image) * plane * kChannels;
  Pack<4> values[kFinishedPixels] = {};
  float inputs[kFinishedPixels][kImageChannels] = {};
#pragma unroll
  for (int own = 0; own < kFinishedPixels; ++own) {
    const int64_t pixel = first + own * kPixelsAtOnce;
    if (pixel >= plane) continue;
    values[own] = load<4>(out, pixel * kPixelPacks + pack);
    for (int k = 0; k < kImageChannels; ++k) inputs[own][k] = __ldg(x + int64_t(k) * plane + pixel);
  }

  // Here a thread finds its four channels side by side.
  __shared__ alignas(kPackBytes) float centres[kChannels], gains[kChannels], biases[kChannels];
  if (threadIdx.x < kChannels) {
    const Norm norm = norms[threadIdx.x];
    centres[threadIdx.x] = norm.centre;
    gains[threadIdx.x] = norm.gain;
    biases[threadIdx.x] = norm.bias + prepared->shortcut[kImageChannels][threadIdx.x];
  }
  Pack<4> weights[kImageChannels];
  for (int k = 0; k < kImageChannels; ++k) weights[k] = load<4>(prepared->shortcut[k], pack);
  __syncthreads();
  const auto centre = load<4>(centres, pack), gain = load<4>(gains, pack), bias = load<4>(biases, pack);
#pragma unroll
  for (int own = 0; own < kFinishedPixels; ++own) {
    for (int lane = 0; lane < 4; ++lane) {
      float sum = (values[own].lane[lane] - centre.lane[lane]) * gain.lane[lane] + bias.lane[lane];
      for (int k = 0; k < kImageChannels; ++k) sum += inputs[own][k] * weights[k].lane[lane];
      values[own].lane[lane] = relu(sum);
    }
    const int64_t pixel = first + own * kPixelsAtOnce;
    if (pixel < plane) store(out, pixel * kPixelPacks + pack, values[own]);
  }
}
