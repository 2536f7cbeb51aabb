// One launch, and one pass over both inputs. Sums are taken about an estimate of each sample's mean, so
// they don't cancel where the values are far from zero.
#include "grid_sum.cuh"

enum Sum { kX, kY, kXX, kYY, kXY, kSums };

template <int kWidth>
__global__ void __launch_bounds__(kThreads, 4)
    correlate(const float* __restrict__ x, const float* __restrict__ y, int length, float eps, int meeting,
              float* __restrict__ out) {
  x += int64_t(blockIdx.x) * length;
  y += int64_t(blockIdx.x) * length;
  // Every block of a sample gets the very same ones.
  const float x_shift = rough_mean(x, length), y_shift = rough_mean(y, length);
  float own[kSums] = {};
#pragma unroll 4
  for (int pack = blockIdx.y * kThreads + threadIdx.x; pack < length / kWidth; pack += gridDim.y * kThreads) {
    const auto xs = load<kWidth>(x, pack), ys = load<kWidth>(y, pack);
    for (int k = 0; k < kWidth; ++k) {
      const float dx = xs.lane[k] - x_shift, dy = ys.lane[k] - y_shift;
      own[kX] += dx;
      own[kY] += dy;
      own[kXX] += dx * dx;
      own[kYY] += dy * dy;
      own[kXY] += dx * dy;
    }
  }
  double sums[kSums];
  if (!grid_sum(own, meeting, sums)) return;
  const double share = 1.0 / length;
  const double xx = sums[kXX] - sums[kX] * sums[kX] * share, yy = sums[kYY] - sums[kY] * sums[kY] * share;
  const double xy = sums[kXY] - sums[kX] * sums[kY] * share;
  out[blockIdx.x] = xy / (sqrt(fmax(xx * yy, 0.0)) + eps);
}

torch::Tensor pearson(torch::Tensor x, torch::Tensor y, double eps) {
  x = x.contiguous();
  y = y.contiguous();
  check_floats(x, x, "x");
  check_floats(y, x, "y");
  TORCH_CHECK(x.dim() > 0 && x.sizes() == y.sizes(), "x and y must be batches of the same shape");
  const c10::cuda::CUDAGuard guard(x.device());
  const int samples = as_int(x.size(0));
  if (x.numel() == 0) return torch::zeros({samples}, x.options());

  const int length = as_int(x.numel() / samples);
  auto out = torch::empty({samples}, x.options());
  const auto stream = current_stream();
  const auto kernel = fits_packs(x, length) && fits_packs(y, length) ? correlate<4> : correlate<1>;
  kernel<<<dim3(samples, parts_for(samples, length / 4)), kThreads, 0, stream>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), length, eps, meeting_of(stream), out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("pearson", &pearson); }
