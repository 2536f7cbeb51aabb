// Binary cross-entropy with logits. At this size a launch takes longer than the arithmetic, so there is one.
#include "grid_sum.cuh"

// In this form no exponential overflows.
__device__ float loss_of(float logit, float target) {
  return fmaxf(logit, 0) - logit * target + log1pf(expf(-fabsf(logit)));
}

// Writes each loss, or their sum over the divisor.
template <int kWidth>
__global__ void compute_loss(const float* __restrict__ logits, const float* __restrict__ targets,
                             int64_t packs, bool reduces, double divisor, int meeting,
                             float* __restrict__ out) {
  float own[1] = {};
  for (int64_t pack = blockIdx.y * kThreads + threadIdx.x; pack < packs; pack += gridDim.y * kThreads) {
    const auto xs = load<kWidth>(logits, pack), ts = load<kWidth>(targets, pack);
    Pack<kWidth> losses;
    for (int k = 0; k < kWidth; ++k) own[0] += losses.lane[k] = loss_of(xs.lane[k], ts.lane[k]);
    if (!reduces) store(out, pack, losses);
  }
  double total[1];
  if (reduces && grid_sum(own, meeting, total)) *out = total[0] / divisor;
}

// `upstream` is one value, or one for each element.
__global__ void compute_gradients(const float* __restrict__ logits, const float* __restrict__ targets,
                                  const float* __restrict__ upstream, bool elementwise, float divisor,
                                  int64_t count, float* __restrict__ of_logits,
                                  float* __restrict__ of_targets) {
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    const float weight = upstream[elementwise ? i : 0] / divisor;
    of_logits[i] = (1 / (1 + expf(-logits[i])) - targets[i]) * weight;
    of_targets[i] = -logits[i] * weight;
  }
}

void check_pair(const torch::Tensor& logits, const torch::Tensor& targets) {
  check_floats(logits, logits, "logits");
  check_floats(targets, logits, "targets");
  TORCH_CHECK(logits.sizes() == targets.sizes(), "logits and targets must have the same shape");
}

torch::Tensor loss_forward(torch::Tensor logits, torch::Tensor targets, bool reduces, double divisor) {
  check_pair(logits, targets);
  const c10::cuda::CUDAGuard guard(logits.device());
  auto out = reduces ? torch::empty({}, logits.options()) : torch::empty_like(logits);
  const bool wide = fits_packs(logits, logits.numel()) && fits_packs(targets, logits.numel());
  const int64_t packs = wide ? logits.numel() / 4 : logits.numel();
  const auto stream = current_stream();
  const auto kernel = wide ? compute_loss<4> : compute_loss<1>;
  kernel<<<dim3(1, parts_for(1, packs)), kThreads, 0, stream>>>(
      logits.data_ptr<float>(), targets.data_ptr<float>(), packs, reduces, divisor, meeting_of(stream),
      out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

std::tuple<torch::Tensor, torch::Tensor> loss_backward(torch::Tensor logits, torch::Tensor targets,
                                                       torch::Tensor upstream, double divisor) {
  check_pair(logits, targets);
  check_floats(upstream, logits, "the upstream gradient");
  TORCH_CHECK(upstream.numel() == 1 || upstream.sizes() == logits.sizes(),
              "the upstream gradient must be shaped like the loss");
  const c10::cuda::CUDAGuard guard(logits.device());
  auto of_logits = torch::empty_like(logits), of_targets = torch::empty_like(targets);
  compute_gradients<<<blocks_for(logits.numel()), kThreads, 0, current_stream()>>>(
      logits.data_ptr<float>(), targets.data_ptr<float>(), upstream.data_ptr<float>(), upstream.numel() > 1,
      divisor, logits.numel(), of_logits.data_ptr<float>(), of_targets.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {of_logits, of_targets};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &loss_forward);
  m.def("backward", &loss_backward);
}
