// Binary cross-entropy with logits. At this size the launches take longer than the arithmetic.
#include "kernel_tools.cuh"

// In this form no exponential overflows.
__device__ float loss_of(float logit, float target) {
  return fmaxf(logit, 0) - logit * target + log1pf(expf(-fabsf(logit)));
}

// Writes each loss, or each block's sum of them.
template <bool kSum>
__global__ void compute_losses(const float* __restrict__ logits, const float* __restrict__ targets,
                               int64_t count, float* __restrict__ out) {
  float sum = 0;
  for (int64_t i = blockIdx.x * kThreads + threadIdx.x; i < count; i += gridDim.x * kThreads) {
    const float loss = loss_of(logits[i], targets[i]);
    sum += loss;
    if (!kSum) out[i] = loss;
  }
  if (kSum) sum = block_sum(sum);
  if (kSum && threadIdx.x == 0) out[blockIdx.x] = sum;
}

__global__ void add_partials(const float* __restrict__ partials, int parts, double divisor,
                             float* __restrict__ out) {
  double sum = 0;
  for (int part = threadIdx.x; part < parts; part += kThreads) sum += partials[part];
  sum = block_sum(sum);
  if (threadIdx.x == 0) *out = sum / divisor;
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
  const auto stream = c10::cuda::getCurrentCUDAStream();
  const int blocks = blocks_for(logits.numel());
  auto out = reduces ? torch::empty({blocks}, logits.options()) : torch::empty_like(logits);
  const auto kernel = reduces ? compute_losses<true> : compute_losses<false>;
  kernel<<<blocks, kThreads, 0, stream>>>(logits.data_ptr<float>(), targets.data_ptr<float>(), logits.numel(),
                                          out.data_ptr<float>());
  if (reduces) {
    const auto partials = out;
    out = torch::empty({}, logits.options());
    add_partials<<<1, kThreads, 0, stream>>>(partials.data_ptr<float>(), blocks, divisor,
                                             out.data_ptr<float>());
  }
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
  compute_gradients<<<blocks_for(logits.numel()), kThreads, 0, c10::cuda::getCurrentCUDAStream()>>>(
      logits.data_ptr<float>(), targets.data_ptr<float>(), upstream.data_ptr<float>(), upstream.numel() > 1,
      divisor, logits.numel(), of_logits.data_ptr<float>(), of_targets.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {of_logits, of_targets};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &loss_forward);
  m.def("backward", &loss_backward);
}
