// Binary cross-entropy with logits. libm's exp and log don't vectorise, so these are series.
#include "cpu_tools.h"

// exp(x) for x <= 0, as 2^n exp(r) with |r| <= ln(2) / 2.
inline float exp_of_negative(float x) {
  // Below this the result is no normal float. ln 2 comes in two parts, so that n times the first is exact.
  constexpr float kLeast = -87, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  x = x < kLeast ? kLeast : x;
  const int n = static_cast<int>(x * float(M_LOG2E) - 0.5f);
  const float r = x - n * kLn2High - n * kLn2Low;
  const float series =
      1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * (1 / 24.f + r * (1 / 120.f + r * (1 / 720.f))))));
  return series * __builtin_bit_cast(float, (n + 127) << 23);
}

// log(1 + u) for 0 <= u <= 1, as 2 atanh(s) with s <= 1/3.
inline float log1p_of_fraction(float u) {
  const float s = u / (2 + u), t = s * s;
  return 2 * s *
         (1 +
          t * (1 / 3.f + t * (1 / 5.f + t * (1 / 7.f + t * (1 / 9.f + t * (1 / 11.f + t * (1 / 13.f)))))));
}

inline float loss_of(float logit, float target) {
  return (logit > 0 ? logit : 0) - logit * target + log1p_of_fraction(exp_of_negative(-std::fabs(logit)));
}

inline float sigmoid_of(float logit) {
  const float small = exp_of_negative(-std::fabs(logit));
  return (logit > 0 ? 1 : small) / (1 + small);
}

// Not in a lambda: with captured pointers, GCC 12 turns these loads into gathers.
float sum_of_losses(const float* xs, const float* ts, int64_t count) {
  constexpr int kLine = 16, kAhead = 32 * kLine;
  float lanes[kLine] = {}, sum = 0;
  int64_t i = 0;
  for (; i + kLine <= count; i += kLine) {
    // The series are too long for the processor to reach the next loads by itself.
    __builtin_prefetch(xs + i + kAhead);
    __builtin_prefetch(ts + i + kAhead);
#pragma omp simd
    for (int lane = 0; lane < kLine; ++lane) lanes[lane] += loss_of(xs[i + lane], ts[i + lane]);
  }
  for (; i < count; ++i) sum += loss_of(xs[i], ts[i]);
  for (float lane : lanes) sum += lane;
  return sum;
}

// Waking a thread can take longer than a quarter of a million elements do.
template <typename Body>
void for_elements(int64_t count, const Body& body) {
  for_blocks(count, kBlock, body, (1 << 18) / kBlock);
}

void check_pair(const torch::Tensor& logits, const torch::Tensor& targets) {
  check_floats(logits, "logits");
  check_floats(targets, "targets");
  TORCH_CHECK(logits.sizes() == targets.sizes(), "logits and targets must have the same shape");
}

torch::Tensor loss_forward(torch::Tensor logits, torch::Tensor targets, bool reduces, double divisor) {
  check_pair(logits, targets);
  const float *xs = logits.data_ptr<float>(), *ts = targets.data_ptr<float>();
  if (!reduces) {
    auto losses = torch::empty_like(logits);
    float* out = losses.data_ptr<float>();
    for_elements(logits.numel(), [=](int64_t, int64_t first, int64_t last) {
#pragma omp simd
      for (int64_t i = first; i < last; ++i) out[i] = loss_of(xs[i], ts[i]);
    });
    return losses;
  }
  std::vector<float> partials(divide_up(logits.numel(), kBlock));
  for_elements(logits.numel(), [=, &partials](int64_t block, int64_t first, int64_t last) {
    partials[block] = sum_of_losses(xs + first, ts + first, last - first);
  });
  double total = 0;
  for (float partial : partials) total += partial;
  auto loss = torch::empty({}, logits.options());
  *loss.data_ptr<float>() = total / divisor;
  return loss;
}

std::tuple<torch::Tensor, torch::Tensor> loss_backward(torch::Tensor logits, torch::Tensor targets,
                                                       torch::Tensor upstream, double divisor) {
  check_pair(logits, targets);
  check_floats(upstream, "the upstream gradient");
  // The targets' gradient starts as each element's weight.
  auto of_logits = torch::empty_like(logits),
       of_targets = upstream.expand_as(logits).div(divisor).contiguous();
  const float *xs = logits.data_ptr<float>(), *ts = targets.data_ptr<float>();
  float *dxs = of_logits.data_ptr<float>(), *dts = of_targets.data_ptr<float>();
  for_elements(logits.numel(), [=](int64_t, int64_t first, int64_t last) {
#pragma omp simd
    for (int64_t i = first; i < last; ++i) {
      dxs[i] = (sigmoid_of(xs[i]) - ts[i]) * dts[i];
      dts[i] *= -xs[i];
    }
  });
  return {of_logits, of_targets};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &loss_forward);
  m.def("backward", &loss_backward);
}
