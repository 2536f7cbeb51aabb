// One block for each token. Each thread keeps a running maximum and a sum of exponentials about it, so the
// logits are read once and no probability is stored.
#include <cfloat>

#include "kernel_tools.cuh"

constexpr int kRowThreads = 512;
constexpr int64_t kIgnoredTarget = -100;

// A token's log-sum-exp is largest + log_sum. Apart, they keep their precision where the logits are large.
struct Normaliser {
  float largest, log_sum;
  __device__ float log_probability(float logit) const { return (logit - largest) - log_sum; }
};

template <int kWidth>
__global__ void __launch_bounds__(kRowThreads)
    compute_losses(const float* __restrict__ logits, const int64_t* __restrict__ targets, int vocabulary,
                   float* __restrict__ losses, Normaliser* __restrict__ normalisers) {
  logits += int64_t(blockIdx.x) * vocabulary;
  // Finite, so that masked logits give exp(-inf) and not exp(NaN).
  float own_largest = -FLT_MAX, sum = 0;
#pragma unroll 4
  for (int pack = threadIdx.x; pack < vocabulary / kWidth; pack += kRowThreads) {
    const auto values = load<kWidth>(logits, pack);
    const float earlier = own_largest;
    for (float value : values.lane) own_largest = fmaxf(own_largest, value);
    sum *= __expf(earlier - own_largest);
    for (float value : values.lane) sum += __expf(value - own_largest);
  }
  const float largest = block_max(own_largest);
  const Normaliser normaliser{largest, logf(block_sum(sum * __expf(own_largest - largest)))};
  if (threadIdx.x != 0) return;
  const int64_t target = targets[blockIdx.x];
  assert(target == kIgnoredTarget || (0 <= target && target < vocabulary));
  losses[blockIdx.x] = target == kIgnoredTarget ? 0 : -normaliser.log_probability(logits[target]);
  normalisers[blockIdx.x] = normaliser;
}

template <int kWidth>
__global__ void __launch_bounds__(kRowThreads)
    compute_gradients(const float* __restrict__ logits, const int64_t* __restrict__ targets,
                      const Normaliser* __restrict__ normalisers, const float* __restrict__ upstream,
                      int vocabulary, float* __restrict__ out) {
  const int64_t start = int64_t(blockIdx.x) * vocabulary, target = targets[blockIdx.x];
  const Normaliser normaliser = normalisers[blockIdx.x];
  const float weight = target == kIgnoredTarget ? 0 : upstream[blockIdx.x];
#pragma unroll 4
  for (int pack = threadIdx.x; pack < vocabulary / kWidth; pack += kRowThreads) {
    auto values = load<kWidth>(logits + start, pack);
    for (int k = 0; k < kWidth; ++k) {
      const float probability = __expf(normaliser.log_probability(values.lane[k]));
      values.lane[k] = (probability - (pack * kWidth + k == target)) * weight;
    }
    store(out + start, pack, values);
  }
}

void check_pair(const torch::Tensor& logits, const torch::Tensor& targets) {
  check_floats(logits, logits, "logits");
  check_tensor(targets, torch::kLong, logits, "targets");
  TORCH_CHECK(logits.dim() == 2 && targets.dim() == 1 && targets.size(0) == logits.size(0),
              "there must be one target for each row of logits");
}

// The losses, and what the backward pass needs.
std::tuple<torch::Tensor, torch::Tensor> loss_forward(torch::Tensor logits, torch::Tensor targets) {
  check_pair(logits, targets);
  const c10::cuda::CUDAGuard guard(logits.device());
  const int tokens = as_int(logits.size(0)), vocabulary = as_int(logits.size(1));
  auto losses = torch::empty({tokens}, logits.options());
  auto normalisers = torch::empty({tokens, 2}, logits.options());
  if (tokens == 0) return {losses, normalisers};
  const auto kernel = fits_packs(logits, vocabulary) ? compute_losses<4> : compute_losses<1>;
  kernel<<<tokens, kRowThreads, 0, current_stream()>>>(logits.data_ptr<float>(), targets.data_ptr<int64_t>(),
                                                       vocabulary, losses.data_ptr<float>(),
                                                       static_cast<Normaliser*>(normalisers.data_ptr()));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {losses, normalisers};
}

torch::Tensor loss_backward(torch::Tensor logits, torch::Tensor targets, torch::Tensor normalisers,
                            torch::Tensor upstream) {
  check_pair(logits, targets);
  check_floats(normalisers, logits, "the normalisers");
  check_floats(upstream, logits, "the upstream gradient");
  const int tokens = as_int(logits.size(0)), vocabulary = as_int(logits.size(1));
  TORCH_CHECK(upstream.numel() == tokens && normalisers.numel() == 2 * tokens, "each token needs a gradient");
  const c10::cuda::CUDAGuard guard(logits.device());
  auto out = torch::empty_like(logits);
  if (tokens == 0) return out;
  const auto kernel = fits_packs(logits, vocabulary) ? compute_gradients<4> : compute_gradients<1>;
  kernel<<<tokens, kRowThreads, 0, current_stream()>>>(
      logits.data_ptr<float>(), targets.data_ptr<int64_t>(), static_cast<Normaliser*>(normalisers.data_ptr()),
      upstream.data_ptr<float>(), vocabulary, out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &loss_forward);
  m.def("backward", &loss_backward);
}
