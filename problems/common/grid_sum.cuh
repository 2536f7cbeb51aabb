// Sums over several blocks within one launch: the block that finishes last adds up the others' parts.
// The order of the additions is fixed, so the result is the same in every run.
#pragma once

#include "kernel_tools.cuh"

constexpr int kMaxSums = 5;
// More than torch's pool of streams.
constexpr int kMaxStreams = 256;

// Each launch leaves the counts at zero, so the next needs no allocation and no memset.
struct Meeting {
  unsigned arrivals[kMaxBlocks];
  float parts[kMaxBlocks * kMaxSums];
};

__device__ Meeting meetings[kMaxStreams];

// Launches on different streams may overlap, so each stream has a meeting of its own. Call with the GIL.
inline int meeting_of(cudaStream_t stream) {
  static cudaStream_t known[kMaxStreams];
  static int count = 0;
  for (int meeting = 0; meeting < count; ++meeting) {
    if (known[meeting] == stream) return meeting;
  }
  TORCH_CHECK(count < kMaxStreams, "this kernel serves at most ", kMaxStreams, " streams");
  known[count] = stream;
  return count++;
}

// How many blocks may share each of `groups` sums over `items` items. Launch them as gridDim.y.
inline int parts_for(int64_t groups, int64_t items) { return blocks_for(items, kMaxBlocks / groups); }

// Sums over all blocks of kThreads with this blockIdx.x. True in the one thread that has the totals.
template <int kCount>
__device__ bool grid_sum(const float (&own)[kCount], int meeting, double (&totals)[kCount]) {
  static_assert(kCount <= kMaxSums);
  __shared__ float of_warps[kCount][kThreads / kWarp];
  const int lane = threadIdx.x % kWarp;
  for (int which = 0; which < kCount; ++which) {
    const float sum = warp_sum(own[which]);
    if (lane == 0) of_warps[which][threadIdx.x / kWarp] = sum;
  }
  __syncthreads();
  if (threadIdx.x >= kWarp) return false;
  for (int which = 0; which < kCount; ++which) {
    totals[which] = warp_sum(lane < kThreads / kWarp ? of_warps[which][lane] : 0.f);
  }
  if (gridDim.y == 1) return lane == 0;

  float* parts = meetings[meeting].parts + blockIdx.x * gridDim.y * kCount;
  unsigned earlier = 0;
  if (lane == 0) {
    for (int which = 0; which < kCount; ++which) parts[blockIdx.y * kCount + which] = totals[which];
    __threadfence();
    earlier = atomicInc(&meetings[meeting].arrivals[blockIdx.x], gridDim.y - 1);
  }
  if (__shfl_sync(kAllLanes, earlier, 0) != gridDim.y - 1) return false;
  __threadfence();
  for (double& total : totals) total = 0;
#pragma unroll 4
  for (int part = lane; part < gridDim.y; part += kWarp) {
    for (int which = 0; which < kCount; ++which) totals[which] += __ldcg(&parts[part * kCount + which]);
  }
  for (double& total : totals) total = warp_sum(total);
  return lane == 0;
}
