// Vector loads and reductions that the CUDA solutions share.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

constexpr int kWarp = 32;
constexpr int kThreads = 256;
// Enough blocks to fill every multiprocessor of a large GPU several times.
constexpr int kMaxBlocks = 1024;

// Floats that move in one instruction.
template <int kWidth>
struct alignas(sizeof(float) * kWidth) Pack {
  float lane[kWidth];
};

template <int kWidth>
__device__ Pack<kWidth> load(const float* first, int64_t pack) {
  return reinterpret_cast<const Pack<kWidth>*>(first)[pack];
}

template <int kWidth>
__device__ void store(float* first, int64_t pack, Pack<kWidth> values) {
  reinterpret_cast<Pack<kWidth>*>(first)[pack] = values;
}

// Every lane gets the sum.
template <typename T>
__device__ T warp_sum(T value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  return value;
}

// Every thread of a block of kThreads gets the sum.
template <typename T>
__device__ T block_sum(T value) {
  __shared__ T warp_sums[kThreads / kWarp];
  value = warp_sum(value);
  // An earlier call may still be reading.
  __syncthreads();
  if (threadIdx.x % kWarp == 0) warp_sums[threadIdx.x / kWarp] = value;
  __syncthreads();
  T total = 0;
  for (T part : warp_sums) total += part;
  return total;
}

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

inline int blocks_for(int64_t items, int64_t most = kMaxBlocks) {
  return std::max<int64_t>(1, std::min(divide_up(items, kThreads), most));
}

inline void check_floats(const torch::Tensor& tensor, const torch::Tensor& like, const char* name) {
  TORCH_CHECK(tensor.is_cuda() && tensor.device() == like.device(), name, " must be on the inputs' GPU");
  TORCH_CHECK(tensor.scalar_type() == torch::kFloat, name, " must be float32");
  TORCH_CHECK(tensor.is_contiguous(), name, " must be contiguous");
}

// Whether rows of this length can be read four floats at a time.
inline bool fits_packs(const torch::Tensor& tensor, int64_t row_length) {
  return row_length % 4 == 0 && reinterpret_cast<uintptr_t>(tensor.data_ptr()) % sizeof(Pack<4>) == 0;
}
