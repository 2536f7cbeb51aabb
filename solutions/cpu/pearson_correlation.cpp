// One pass over both inputs. Sums are taken about an estimate of each sample's mean, so they don't
// cancel where the values are far from zero.
#include "cpu_tools.h"

constexpr int kProbes = 32;

struct Sums {
  double x = 0, y = 0, xx = 0, yy = 0, xy = 0;
};

float rough_mean(const float* row, int64_t length) {
  float sum = 0;
  for (int probe = 0; probe < kProbes; ++probe) sum += row[length * probe / kProbes];
  return sum / kProbes;
}

Sums sum_block(const float* xs, const float* ys, int64_t count, float x_shift, float y_shift) {
  float x = 0, y = 0, xx = 0, yy = 0, xy = 0;
#pragma omp simd reduction(+ : x, y, xx, yy, xy)
  for (int64_t i = 0; i < count; ++i) {
    const float dx = xs[i] - x_shift, dy = ys[i] - y_shift;
    x += dx;
    y += dy;
    xx += dx * dx;
    yy += dy * dy;
    xy += dx * dy;
  }
  return {x, y, xx, yy, xy};
}

float correlate(const Sums* blocks, int64_t count, int64_t length, double eps) {
  Sums all;
  for (const Sums* block = blocks; block < blocks + count; ++block) {
    all = {all.x + block->x, all.y + block->y, all.xx + block->xx, all.yy + block->yy, all.xy + block->xy};
  }
  const double spread = (all.xx - all.x * all.x / length) * (all.yy - all.y * all.y / length);
  return (all.xy - all.x * all.y / length) / (std::sqrt(std::fmax(spread, 0)) + eps);
}

torch::Tensor pearson(torch::Tensor x, torch::Tensor y, double eps) {
  check_floats(x, "x");
  check_floats(y, "y");
  TORCH_CHECK(x.dim() > 0 && x.sizes() == y.sizes(), "x and y must be batches of the same shape");
  const int64_t samples = x.size(0);
  auto result = torch::zeros({samples}, x.options());
  if (x.numel() == 0) return result;

  const int64_t length = x.numel() / samples, blocks = divide_up(length, kBlock);
  const float *xs = x.data_ptr<float>(), *ys = y.data_ptr<float>();
  std::vector<float> x_shifts, y_shifts;
  for (int64_t sample = 0; sample < samples; ++sample) {
    x_shifts.push_back(rough_mean(xs + sample * length, length));
    y_shifts.push_back(rough_mean(ys + sample * length, length));
  }
  std::vector<Sums> partials(samples * blocks);
  for_blocks(samples * blocks, 1, [&](int64_t item, int64_t, int64_t) {
    const int64_t sample = item / blocks, start = item % blocks * kBlock, first = sample * length + start;
    partials[item] = sum_block(xs + first, ys + first, std::min(kBlock, length - start), x_shifts[sample],
                               y_shifts[sample]);
  });
  float* out = result.data_ptr<float>();
  for (int64_t sample = 0; sample < samples; ++sample)
    out[sample] = correlate(&partials[sample * blocks], blocks, length, eps);
  return result;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("pearson", &pearson); }
