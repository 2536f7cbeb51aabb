// One pass over both inputs. Sums are taken about an estimate of each sample's mean, so they don't
// cancel where the values are far from zero.
#include "kernel_tools.cuh"

enum Sum { kX, kY, kXX, kYY, kXY, kSums };

// The mean of 32 evenly spread values. Every block of a sample gets the very same one.
__device__ float rough_mean(const float* row, int64_t length) {
  return warp_sum(row[length * (threadIdx.x % kWarp) / kWarp]) / kWarp;
}

template <int kWidth>
__global__ void sum_moments(const float* __restrict__ x, const float* __restrict__ y, int64_t length,
                            float* __restrict__ partials) {
  x += blockIdx.x * length;
  y += blockIdx.x * length;
  const float x_shift = rough_mean(x, length), y_shift = rough_mean(y, length);
  float sums[kSums] = {};
#pragma unroll 4
  for (int64_t pack = blockIdx.y * kThreads + threadIdx.x; pack < length / kWidth;
       pack += gridDim.y * kThreads) {
    const auto xs = load<kWidth>(x, pack), ys = load<kWidth>(y, pack);
    for (int k = 0; k < kWidth; ++k) {
      const float dx = xs.lane[k] - x_shift, dy = ys.lane[k] - y_shift;
      sums[kX] += dx;
      sums[kY] += dy;
      sums[kXX] += dx * dx;
      sums[kYY] += dy * dy;
      sums[kXY] += dx * dy;
    }
  }
  for (int which = 0; which < kSums; ++which) {
    const float total = block_sum(sums[which]);
    if (threadIdx.x == 0) partials[(int64_t(blockIdx.x) * kSums + which) * gridDim.y + blockIdx.y] = total;
  }
}

// One warp for each sample.
__global__ void correlate(const float* __restrict__ partials, int parts, int64_t length, double eps,
                          float* __restrict__ out) {
  double sums[kSums] = {};
  for (int which = 0; which < kSums; ++which) {
    for (int part = threadIdx.x; part < parts; part += kWarp) {
      sums[which] += partials[(int64_t(blockIdx.x) * kSums + which) * parts + part];
    }
    sums[which] = warp_sum(sums[which]);
  }
  const double xx = sums[kXX] - sums[kX] * sums[kX] / length;
  const double yy = sums[kYY] - sums[kY] * sums[kY] / length;
  const double xy = sums[kXY] - sums[kX] * sums[kY] / length;
  if (threadIdx.x == 0) out[blockIdx.x] = xy / (sqrt(fmax(xx * yy, 0.0)) + eps);
}

torch::Tensor pearson(torch::Tensor x, torch::Tensor y, double eps) {
  check_floats(x, x, "x");
  check_floats(y, x, "y");
  TORCH_CHECK(x.dim() > 0 && x.sizes() == y.sizes(), "x and y must be batches of the same shape");
  const c10::cuda::CUDAGuard guard(x.device());
  const int64_t samples = x.size(0);
  if (x.numel() == 0) return torch::zeros({samples}, x.options());

  const int64_t length = x.numel() / samples;
  const int parts = blocks_for(length / 4, divide_up(kMaxBlocks, samples));
  auto partials = torch::empty({samples, kSums, parts}, x.options());
  const auto stream = c10::cuda::getCurrentCUDAStream();
  const auto kernel = fits_packs(x, length) && fits_packs(y, length) ? sum_moments<4> : sum_moments<1>;
  kernel<<<dim3(samples, parts), kThreads, 0, stream>>>(x.data_ptr<float>(), y.data_ptr<float>(), length,
                                                        partials.data_ptr<float>());
  auto out = torch::empty({samples}, x.options());
  correlate<<<samples, kWarp, 0, stream>>>(partials.data_ptr<float>(), parts, length, eps,
                                           out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("pearson", &pearson); }
