// Vector loads and reductions that the CUDA solutions share.
#pragma once

#include <c10/cuda/CUDAException.h>
#include <c10/cuda/CUDAGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/extension.h>

constexpr int kWarp = 32;
constexpr unsigned kAllLanes = 0xffffffff;
constexpr int kThreads = 256;
// Four blocks for each multiprocessor of a large GPU, so that all run at once.
constexpr int kMaxBlocks = 512;
constexpr int kPackBytes = 16;

// Values that move together.
template <int kWidth, typename T = float>
struct alignas(sizeof(T) * kWidth < kPackBytes ? sizeof(T) * kWidth : kPackBytes) Pack {
  T lane[kWidth];
};

template <int kWidth, typename T>
__device__ Pack<kWidth, T> load_raw(const T* first, int64_t pack) {
  return reinterpret_cast<const Pack<kWidth, T>*>(first)[pack];
}

// Whatever the type in memory, arithmetic is in floats.
template <int kWidth, typename T>
__device__ Pack<kWidth> load(const T* first, int64_t pack) {
  const auto stored = load_raw<kWidth>(first, pack);
  Pack<kWidth> values;
  for (int k = 0; k < kWidth; ++k) values.lane[k] = stored.lane[k];
  return values;
}

template <int kWidth, typename T>
__device__ void store(T* first, int64_t pack, Pack<kWidth> values) {
  Pack<kWidth, T> stored;
  for (int k = 0; k < kWidth; ++k) stored.lane[k] = T(values.lane[k]);
  reinterpret_cast<Pack<kWidth, T>*>(first)[pack] = stored;
}

// In each reduction, every thread that takes part gets the answer.
template <typename T, typename Combine>
__device__ T warp_reduce(T value, Combine combine) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// For a one-dimensional block of whole warps.
template <typename T, typename Combine>
__device__ T block_reduce(T value, T neutral, Combine combine) {
  __shared__ T of_warps[kWarp];
  const int lane = threadIdx.x % kWarp;
  value = warp_reduce(value, combine);
  // An earlier call may still be reading.
  __syncthreads();
  if (lane == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  return warp_reduce(lane < blockDim.x / kWarp ? of_warps[lane] : neutral, combine);
}

template <typename T>
__device__ T warp_sum(T value) {
  return warp_reduce(value, [](T a, T b) { return a + b; });
}

template <typename T>
__device__ T block_sum(T value) {
  return block_reduce(value, T(0), [](T a, T b) { return a + b; });
}

__device__ inline float warp_max(float value) {
  return warp_reduce(value, [](float a, float b) { return fmaxf(a, b); });
}

__device__ inline float block_max(float value) {
  return block_reduce(value, -INFINITY, [](float a, float b) { return fmaxf(a, b); });
}

// Written so that a NaN stays one.
__device__ inline float relu(float x) { return x < 0 ? 0 : x; }

__device__ inline float silu(float x) { return __fdividef(x, 1 + __expf(-x)); }

// A half has as many digits as TF32, and twice its speed, but a smaller range. Multiplying by this power of
// two brings values up to `largest` into the top of that range, below 2^15.
__device__ inline float scale_for_halves(float largest) {
  int exponent;
  frexpf(fmaxf(largest, 1e-30f), &exponent);
  return ldexpf(1, 15 - exponent);
}

// The mean of 32 evenly spread values. Sums about it don't cancel where the values are far from zero.
__device__ inline float rough_mean(const float* values, int64_t count) {
  return warp_sum(values[count * (threadIdx.x % kWarp) / kWarp]) / kWarp;
}

__host__ __device__ inline int64_t divide_up(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

inline int blocks_for(int64_t items, int64_t most = kMaxBlocks) {
  return std::max<int64_t>(1, std::min(divide_up(items, kThreads), most));
}

inline int multiprocessors(const torch::Tensor& like) {
  int count = 0;
  C10_CUDA_CHECK(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, like.get_device()));
  return count;
}

inline cudaStream_t current_stream() { return c10::cuda::getCurrentCUDAStream(); }

inline void check_tensor(const torch::Tensor& tensor, torch::ScalarType type, const torch::Tensor& like,
                         const char* name) {
  TORCH_CHECK(tensor.is_cuda() && tensor.device() == like.device(), name, " must be on the inputs' GPU");
  TORCH_CHECK(tensor.scalar_type() == type, name, " must be of type ", type);
  TORCH_CHECK(tensor.is_contiguous(), name, " must be contiguous");
}

inline void check_floats(const torch::Tensor& tensor, const torch::Tensor& like, const char* name) {
  check_tensor(tensor, torch::kFloat, like, name);
}

// Whether rows of this length can be read 16 bytes at a time.
inline bool fits_packs(const torch::Tensor& tensor, int64_t row_length) {
  return row_length * tensor.element_size() % kPackBytes == 0 &&
         reinterpret_cast<uintptr_t>(tensor.data_ptr()) % kPackBytes == 0;
}

// Kernels index within a row, and count rows, in ints.
inline int as_int(int64_t count) {
  TORCH_CHECK(count < INT_MAX / 2, "a size of ", count, " is too large for this kernel");
  return count;
}
