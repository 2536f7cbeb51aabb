// Batch normalisation of a [rows, channels] matrix, in two steps: coefficients, then their use.
#pragma once

#include "cpu_tools.h"

// The rows of a [3, channels] tensor: y = (x - centre) * gain + bias.
enum Coefficient { kCentre, kGain, kBias };
constexpr int64_t kBlockRows = 256;

struct Moments {
  std::vector<double> means, squared_deviations;
};

// Sums are taken about the middle row, which keeps them small however far the values are from zero.
inline Moments column_moments(const float* x, int64_t rows, int64_t channels) {
  const float* shift = x + rows / 2 * channels;
  const int64_t blocks = divide_up(rows, kBlockRows);
  std::vector<float> partials(blocks * 2 * channels);
  for_blocks(rows, kBlockRows, [&](int64_t block, int64_t first, int64_t last) {
    float* sums = &partials[block * 2 * channels];
    for (int64_t row = first; row < last; ++row) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) {
        const float shifted = x[row * channels + c] - shift[c];
        sums[c] += shifted;
        sums[channels + c] += shifted * shifted;
      }
    }
  });
  std::vector<double> totals(2 * channels);
  for (int64_t block = 0; block < blocks; ++block) {
    for (int64_t i = 0; i < 2 * channels; ++i) totals[i] += partials[block * 2 * channels + i];
  }
  Moments moments;
  for (int64_t c = 0; c < channels; ++c) {
    moments.means.push_back(shift[c] + totals[c] / rows);
    moments.squared_deviations.push_back(totals[channels + c] - totals[c] * totals[c] / rows);
  }
  return moments;
}

// `scale` multiplies x before it is normalised. In training the running statistics are updated too.
inline torch::Tensor batch_norm_coefficients(const torch::Tensor& x,
                                             const std::optional<torch::Tensor>& scale,
                                             const torch::Tensor& weight, const torch::Tensor& bias,
                                             const torch::Tensor& running_mean,
                                             const torch::Tensor& running_var, const torch::Tensor& batches,
                                             bool training, double momentum, double eps) {
  check_floats(x, "x");
  TORCH_CHECK(x.dim() == 2, "x must be a matrix of rows by channels");
  const int64_t rows = x.size(0), channels = x.size(1);
  for (const auto& tensor : {weight, bias, running_mean, running_var, scale.value_or(weight)}) {
    check_floats(tensor, "each of the layer's tensors");
    TORCH_CHECK(tensor.numel() == channels, "the layer must have ", channels, " channels");
  }
  TORCH_CHECK(!training || rows > 1, "training needs more than one value for each channel");
  const Moments moments = training ? column_moments(x.data_ptr<float>(), rows, channels) : Moments{};
  if (training) batches.add_(1);

  auto coefficients = torch::empty({3, channels}, x.options());
  float *out = coefficients.data_ptr<float>(), *means = running_mean.data_ptr<float>(),
        *variances = running_var.data_ptr<float>();
  const float *factors = scale ? scale->data_ptr<float>() : nullptr, *weights = weight.data_ptr<float>(),
              *biases = bias.data_ptr<float>();
  for (int64_t c = 0; c < channels; ++c) {
    const double factor = factors ? factors[c] : 1;
    double centre = 0, mean = means[c], variance = variances[c];
    if (training) {
      centre = moments.means[c];
      const double deviations = factor * factor * moments.squared_deviations[c];
      means[c] += momentum * (factor * centre - mean);
      variances[c] += momentum * (deviations / (rows - 1) - variance);
      mean = 0;
      variance = deviations / rows;
    }
    const double gain = weights[c] / std::sqrt(variance + eps);
    out[kCentre * channels + c] = centre;
    out[kGain * channels + c] = gain * factor;
    out[kBias * channels + c] = biases[c] - mean * gain;
  }
  return coefficients;
}

// A matrix as it reads once normalised.
class Normalised {
 public:
  Normalised(const torch::Tensor& x, const torch::Tensor& coefficients) {
    check_floats(x, "each matrix");
    check_floats(coefficients, "the coefficients");
    TORCH_CHECK(x.dim() == 2 && coefficients.numel() == 3 * x.size(1),
                "the coefficients must be the matrix's");
    x_ = x.data_ptr<float>();
    coefficients_ = coefficients.data_ptr<float>();
    channels_ = x.size(1);
  }

  float operator()(int64_t row, int64_t c) const {
    const float* column = coefficients_ + c;
    return (x_[row * channels_ + c] - column[kCentre * channels_]) * column[kGain * channels_] +
           column[kBias * channels_];
  }

 private:
  const float* x_;
  const float* coefficients_;
  int64_t channels_;
};

// A new matrix like `x`, of value(row, channel).
template <typename Value>
torch::Tensor tabulate(const torch::Tensor& x, const Value& value) {
  auto result = torch::empty_like(x);
  float* out = result.data_ptr<float>();
  const int64_t channels = x.size(1);
  for_blocks(x.size(0), kBlockRows, [=](int64_t, int64_t first, int64_t last) {
    const Value own = value;
    for (int64_t row = first; row < last; ++row) {
#pragma omp simd
      for (int64_t c = 0; c < channels; ++c) out[row * channels + c] = own(row, c);
    }
  });
  return result;
}
