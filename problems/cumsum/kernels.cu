// One block walks along each row, a tile at a time. Each warp scans its own stretch of the tile by shuffles,
// and only the warps' totals pass through shared memory.
#include "kernel_tools.cuh"

constexpr int kWarps = kThreads / kWarp;
// Packs that each thread loads before it needs any.
constexpr int kDepth = 4;

// Turns a warp's packs into running sums that start from `start`, and gives the last.
template <int kWidth>
__device__ float scan_warp(Pack<kWidth>& values, float start) {
  const int lane = threadIdx.x % kWarp;
  for (int k = 1; k < kWidth; ++k) values.lane[k] += values.lane[k - 1];
  float through = values.lane[kWidth - 1];
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const float earlier = __shfl_up_sync(kAllLanes, through, distance);
    if (lane >= distance) through += earlier;
  }
  const float before = __shfl_up_sync(kAllLanes, through, 1);
  for (float& value : values.lane) value += lane > 0 ? start + before : start;
  return start + __shfl_sync(kAllLanes, through, kWarp - 1);
}

template <int kWidth>
__global__ void scan_rows(const float* __restrict__ x, int width, float* __restrict__ out) {
  // Tiles use the two halves in turn, so one barrier for each is enough.
  __shared__ float totals[2][kWarps];
  x += int64_t(blockIdx.x) * width;
  out += int64_t(blockIdx.x) * width;
  const int packs = width / kWidth, warp = threadIdx.x / kWarp;
  float carry = 0;
  for (int tile = 0; tile * kThreads * kDepth < packs; ++tile) {
    const int first = (tile * kWarps + warp) * kWarp * kDepth + threadIdx.x % kWarp;
    Pack<kWidth> values[kDepth] = {};
    for (int step = 0; step < kDepth; ++step) {
      if (first + step * kWarp < packs) values[step] = load<kWidth>(x, first + step * kWarp);
    }
    float total = 0;
    for (auto& pack : values) total = scan_warp(pack, total);
    if (threadIdx.x % kWarp == 0) totals[tile % 2][warp] = total;
    __syncthreads();
    float start = 0;
    for (int other = 0; other < kWarps; ++other) {
      if (other == warp) start = carry;
      carry += totals[tile % 2][other];
    }
    for (int step = 0; step < kDepth; ++step) {
      for (float& value : values[step].lane) value += start;
      if (first + step * kWarp < packs) store(out, first + step * kWarp, values[step]);
    }
  }
}

torch::Tensor row_cumsum(torch::Tensor x) {
  check_floats(x, x, "x");
  const c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty_like(x);
  if (x.numel() == 0) return out;
  const int width = as_int(x.size(-1));
  const auto kernel = fits_packs(x, width) ? scan_rows<4> : scan_rows<1>;
  kernel<<<as_int(x.numel() / width), kThreads, 0, current_stream()>>>(x.data_ptr<float>(), width,
                                                                       out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("cumsum", &row_cumsum); }
