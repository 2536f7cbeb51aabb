// What sum_patch_products computes, for 3 channels at stride 1, on tensor cores and with TF32's precision.
#pragma once

#include "fused_weights.cuh"

// A patch is padded to four groups of eight taps. A product takes eight pixels.
constexpr int kTapGroups = kFirstDepth / 8, kStepPixels = 8;
// The loads of this many steps are under way together.
constexpr int kSteps = 3;

// Each warp walks along lines of the image. A lane has one tap of each group, at two pixels of each step.
__global__ void __launch_bounds__(kThreads, 3)
    multiply_patches(Convolution conv, int lines, double* __restrict__ products) {
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp, warps = kThreads / kWarp;
  const float shift = shift_of(conv);
  // For each 16 rows and 8 columns of the matrix.
  float sums[kTapGroups / 2][kTapGroups][4] = {};
  for (int line = blockIdx.x * warps + warp; line < lines; line += gridDim.x * warps) {
    const float* rows[kTapGroups];
    for (int group = 0; group < kTapGroups; ++group) {
      const int tap = group * 8 + lane / 4, y = line % conv.height + tap % kPatchArea / kPatchSide - 1;
      const int64_t plane = line / conv.height * kImageChannels + tap / kPatchArea;
      const bool exists = tap < kFirstTaps && 0 <= y && y < conv.height;
      rows[group] = exists ? conv.x + (plane * conv.height + y) * conv.width : nullptr;
    }
    for (int first = lane % 4; first - lane % 4 < conv.width; first += kSteps * kStepPixels) {
      const auto pixel_of = [=](int step, int k) { return first + step * kStepPixels + k % 2 * 4; };
      float inputs[kSteps][2 * kTapGroups];
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        for (int k = 0; k < 2 * kTapGroups; ++k) {
          const int x = pixel_of(step, k) + (k / 2 * 8 + lane / 4) % kPatchSide - 1;
          inputs[step][k] = rows[k / 2] && 0 <= x && x < conv.width ? __ldg(rows[k / 2] + x) : 0;
        }
      }
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        unsigned values[kTapGroups][2];
        for (int k = 0; k < 2 * kTapGroups; ++k) {
          const float value = k / 2 * 8 + lane / 4 < kFirstTaps ? inputs[step][k] - shift : 1;
          values[k / 2][k % 2] = as_tf32(pixel_of(step, k) < conv.width ? value : 0);
        }
        for (int row = 0; row < kTapGroups; row += 2) {
          const unsigned down[] = {values[row][0], values[row + 1][0], values[row][1], values[row + 1][1]};
          for (int column = row; column < kTapGroups; ++column) {
            multiply_add_tf32(down, values[column], sums[row / 2][column]);
          }
        }
      }
    }
  }

  __shared__ float of_warps[warps][kFirstDepth][kFirstDepth + 1];
#pragma unroll
  for (int k = 0; k < kTapGroups / 2 * kTapGroups * 4; ++k) {
    const int half = k / 4 / kTapGroups, group = k / 4 % kTapGroups;
    of_warps[warp][half * 16 + k % 4 / 2 * 8 + lane / 4][group * 8 + lane % 4 * 2 + k % 2] =
        sums[half][group][k % 4];
  }
  __syncthreads();
  for (int row = warp; row <= lane && lane <= kFirstTaps; row += warps) {
    double total = 0;
    for (const auto& own : of_warps) total += own[row][lane];
    atomicAdd(&products[row * quads_in_patch(kImageChannels) * kQuad + lane], total);
  }
}
