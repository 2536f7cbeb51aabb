// Both 3x3 convolutions in one kernel, for 3 and 64 channels at stride 1. A block computes a tile of the
// hidden layer, with its border, into shared memory, and convolves that. Both products are on tensor cores.
#pragma once

#include "fused_weights.cuh"

// Each warp has two rows of the tile. Fourteen rows are the most with which two blocks fit on Hopper.
constexpr int kWarpRows = 2, kTileRows = 14, kTileColumns = 16;
constexpr int kFusedWarps = kTileRows / kWarpRows, kFusedThreads = kFusedWarps * kWarp;
constexpr int kHiddenRows = kTileRows + 2, kHiddenColumns = kTileColumns + 2;
constexpr int kInputRows = kTileRows + 4, kInputColumns = kTileColumns + 4;
constexpr int kHiddenPixels = kHiddenRows * kHiddenColumns;
// How many groups of 16 hidden pixels a warp computes.
constexpr int kHiddenGroups = (kHiddenPixels / 16 + kFusedWarps - 1) / kFusedWarps;
// A lane ends up with this many runs of four channels for each of its pixels.
constexpr int kGroups = kChannels / 16;

struct alignas(kPackBytes) FusedTile {
  __half weights[kPatchArea * kChannels * kChannels];
  __half hidden[kHiddenRows * kHiddenColumns * kChannels];
  float inputs[kImageChannels][kInputRows][kInputColumns];
  float largest_inputs[kFusedWarps];
};

__device__ inline Corner corner_of(const Convolution& conv, int tile) {
  const int across = divide_up(conv.width, kTileColumns), down = divide_up(conv.height, kTileRows);
  return {tile / across / down, tile / across % down * kTileRows, tile % across * kTileColumns};
}

// Each thread has one column of two of a tile's rows, in every channel.
using OwnInputs = Pack<2 * kImageChannels>;

__device__ inline OwnInputs read_inputs(const Convolution& conv, Corner corner) {
  const float* image = conv.x + int64_t(corner.image) * kImageChannels * conv.height * conv.width;
  const int x = corner.left + threadIdx.x % kInputColumns - 2;
  OwnInputs own;
  for (int k = 0; k < 2 * kImageChannels; ++k) {
    const int row = threadIdx.x / kInputColumns * 2 + k % 2, y = corner.top + row - 2;
    const bool exists = row < kInputRows && 0 <= y && y < conv.height && 0 <= x && x < conv.width;
    own.lane[k] = exists ? __ldg(image + (int64_t(k / 2) * conv.height + y) * conv.width + x) : 0;
  }
  return own;
}

__device__ inline void stage_inputs(const OwnInputs& own, FusedTile& tile) {
  float largest = 0;
  for (int k = 0; k < 2 * kImageChannels; ++k) {
    const int row = threadIdx.x / kInputColumns * 2 + k % 2;
    if (row < kInputRows) tile.inputs[k / 2][row][threadIdx.x % kInputColumns] = own.lane[k];
    largest = fmaxf(largest, fabsf(own.lane[k]));
  }
  largest = warp_max(largest);
  if (threadIdx.x % kWarp == 0) tile.largest_inputs[threadIdx.x / kWarp] = largest;
}

// Returns the scale of the values that it stored.
__device__ inline float compute_hidden(const Convolution& conv, Corner corner, const FusedWeights* prepared,
                                       FusedTile& tile) {
  // Read anew, or the compiler would keep every address below in a register from tile to tile.
  int lane;
  asm volatile("mov.u32 %0, %%laneid;" : "=r"(lane));
  __builtin_assume(0 <= lane && lane < kWarp);
  const float largest = warp_max(tile.largest_inputs[lane % kFusedWarps]);
  float bound = 0;
  for (int k = 0; k < 2; ++k) {
    const HiddenChannel channel = prepared->hidden[2 * lane + k];
    bound = fmaxf(bound, channel.reach * largest + fabsf(channel.offset));
  }
  const float input_scale = scale_for_halves(largest), scale = scale_for_halves(warp_max(bound));

  // A lane has two pixels of each group, eight apart.
  const auto pixel_at = [=](int place) {
    return int(place / 2 * kFusedWarps + threadIdx.x / kWarp) * 16 + place % 2 * 8 + lane / 4;
  };
  unsigned patches[kHiddenGroups][2][4];
  bool exists[2 * kHiddenGroups];
#pragma unroll
  for (int place = 0; place < 2 * kHiddenGroups; ++place) {
    const int pixel = min(pixel_at(place), kHiddenPixels - 1), row = pixel / kHiddenColumns,
              column = pixel % kHiddenColumns;
    const int y = corner.top + row - 1, x = corner.left + column - 1;
    exists[place] = 0 <= y && y < conv.height && 0 <= x && x < conv.width;
    const auto input = [&](int slot) {
      const int tap = min(tap_of(lane, slot), kFirstTaps - 1);
      return input_scale *
             tile.inputs[tap / kPatchArea][row + tap % kPatchArea / kPatchSide][column + tap % kPatchSide];
    };
#pragma unroll
    for (int pair = 0; pair < 4; ++pair) {
      patches[place / 2][pair / 2][pair % 2 * 2 + place % 2] =
          bits_of(__floats2half2_rn(input(2 * pair), input(2 * pair + 1)));
    }
  }

#pragma unroll 4
  for (int first = 0; first < kChannels; first += 8) {
    const uint4 weights = reinterpret_cast<const uint4*>(prepared->first[first])[lane];
    const int channel = first + lane % 4 * 2;
    const HiddenChannel own[2] = {prepared->hidden[channel], prepared->hidden[channel + 1]};
    const auto value = [&](float product, int k) {
      return product * (own[k].factor * (1 / input_scale) * scale) + own[k].offset * scale;
    };
#pragma unroll
    for (int group = 0; group < kHiddenGroups; ++group) {
      if (pixel_at(2 * group) >= kHiddenPixels) continue;
      float products[4] = {};
      multiply_add(patches[group][0], weights.x, weights.y, products);
      multiply_add(patches[group][1], weights.z, weights.w, products);
      for (int half = 0; half < 2; ++half) {
        const __half2 zeros = __float2half2_rn(0),
                      values =
                          __floats2half2_rn(value(products[2 * half], 0), value(products[2 * half + 1], 1));
        *reinterpret_cast<__half2*>(tile.hidden + swizzled(pixel_at(2 * group + half), channel)) =
            exists[2 * group + half] ? __hmax2_nan(values, zeros) : zeros;
      }
    }
  }
  return scale;
}

// For each of the warp's rows, the products for each eight channels.
using Products = float[kWarpRows][kChannels / 8][4];

__device__ inline void convolve_hidden(const FusedTile& tile, Products& products) {
  const int lane = threadIdx.x % kWarp, first_row = threadIdx.x / kWarp * kWarpRows;
#pragma unroll 1
  for (int tap = 0; tap < kPatchArea; ++tap) {
    const int pixel = (first_row + tap / kPatchSide) * kHiddenColumns + tap % kPatchSide + lane % 16;
    const int weight_row = tap * kChannels + lane / 16 * 8 + lane % 8;
#pragma unroll
    for (int depth = 0; depth < kChannels; depth += 16) {
      unsigned hidden[kWarpRows][4], weights[4];
      for (int row = 0; row < kWarpRows; ++row) {
        load_matrices(tile.hidden + swizzled(pixel + row * kHiddenColumns, depth + lane / 16 * 8),
                      hidden[row]);
      }
#pragma unroll
      for (int group = 0; group < kGroups; ++group) {
        load_matrices(tile.weights + swizzled(weight_row, depth + lane / 8 % 2 * 8) + group * 16 * kRowHalves,
                      weights);
        for (int row = 0; row < kWarpRows; ++row) {
          multiply_add(hidden[row], weights[0], weights[1], products[row][2 * group]);
          multiply_add(hidden[row], weights[2], weights[3], products[row][2 * group + 1]);
        }
      }
    }
  }
}

// Adds to `sums`, which holds four channels' values in a warp's first half, and their squares in the second.
// Rounding to halves has cost more digits than cancellation between the two can.
__device__ inline void write_tile(const Convolution& conv, Corner corner, const Products& products,
                                  const float* unscale, float scale, float* out, Pack<4>& sums) {
  const int lane = threadIdx.x % kWarp;
  const int top = corner.top + threadIdx.x / kWarp * kWarpRows, left = corner.left + lane / 4;
  out += ((int64_t(corner.image) * conv.height + top) * conv.width + left) * kChannels;
#pragma unroll
  for (int group = 0; group < kGroups; ++group) {
    const auto factors = load<4>(unscale, group * 4 + lane % 4);
    Pack<4> plain = {}, squares = {};
#pragma unroll
    for (int place = 0; place < 2 * kWarpRows; ++place) {
      const int row = place / 2, half = place % 2;
      if (top + row >= conv.height || left + half * 8 >= conv.width) continue;
      Pack<4> values;
      for (int k = 0; k < 4; ++k) {
        values.lane[k] = products[row][2 * group + k / 2][2 * half + k % 2] * (factors.lane[k] * (1 / scale));
        plain.lane[k] += values.lane[k];
        squares.lane[k] += values.lane[k] * values.lane[k];
      }
      store(out + (int64_t(row) * conv.width + half * 8) * kChannels, group * 4 + lane % 4, values);
    }
    for (int k = 0; k < 4; ++k) {
      float sum = lane < 16 ? plain.lane[k] : squares.lane[k];
      sum += __shfl_xor_sync(kAllLanes, lane < 16 ? squares.lane[k] : plain.lane[k], 16);
      sum += __shfl_xor_sync(kAllLanes, sum, 8);
      sum += __shfl_xor_sync(kAllLanes, sum, 4);
      if (lane / 4 % kGroups == group) sums.lane[k] += sum;
    }
  }
}

// Writes the block's part of a [channels, gridDim.x] array.
__device__ inline void hand_in(Pack<4> sums, int pixels, float* of_warps, Sums* parts) {
  store(of_warps, threadIdx.x, sums);
  __syncthreads();
  if (threadIdx.x >= kChannels) return;
  Sums total = {double(pixels), 0, 0};
  for (int warp = 0; warp < kFusedWarps; ++warp) {
    total.values += of_warps[2 * warp * kChannels + threadIdx.x];
    total.squares += of_warps[(2 * warp + 1) * kChannels + threadIdx.x];
  }
  parts[threadIdx.x * gridDim.x + blockIdx.x] = total;
}

__global__ void __launch_bounds__(kFusedThreads, 2)
    convolve_twice(Convolution conv, int tiles, const FusedWeights* __restrict__ prepared,
                   float* __restrict__ out, Sums* __restrict__ parts) {
  extern __shared__ FusedTile shared[];
  FusedTile& tile = *shared;
  stage_inputs(read_inputs(conv, corner_of(conv, blockIdx.x)), tile);
#pragma unroll 7
  for (int pack = threadIdx.x; pack < sizeof(tile.weights) / kPackBytes; pack += kFusedThreads) {
    reinterpret_cast<uint4*>(tile.weights)[pack] = reinterpret_cast<const uint4*>(prepared->second)[pack];
  }
  __syncthreads();
  Pack<4> sums = {};
  int pixels = 0;
  for (int number = blockIdx.x; number < tiles; number += gridDim.x) {
    const Corner corner = corner_of(conv, number);
    const float scale = compute_hidden(conv, corner, prepared, tile);
    __syncthreads();
    // The next tile's inputs arrive during this one's products.
    const OwnInputs next = read_inputs(conv, corner_of(conv, min(number + gridDim.x, tiles - 1)));
    Products products = {};
    convolve_hidden(tile, products);
    stage_inputs(next, tile);
    write_tile(conv, corner, products, prepared->unscale, scale, out, sums);
    pixels += min(kTileRows, conv.height - corner.top) * min(kTileColumns, conv.width - corner.left);
    __syncthreads();
  }
  hand_in(sums, pixels, reinterpret_cast<float*>(tile.weights), parts);
}
