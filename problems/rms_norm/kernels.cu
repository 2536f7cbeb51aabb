// One block for each token, whose sum stays in registers while its RMS is found.
#include "held_row.cuh"

using at::BFloat16;

template <int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    add_and_norm(const BFloat16* __restrict__ x, const BFloat16* __restrict__ residual,
                 const BFloat16* __restrict__ weight, int width, float eps, BFloat16* __restrict__ normed,
                 BFloat16* __restrict__ hidden) {
  const int64_t start = int64_t(blockIdx.x) * width;
  const auto row = hold_row<kWidth>(width, [=](int pack) {
    auto values = load<kWidth>(x + start, pack);
    const auto added = load<kWidth>(residual + start, pack);
    // The norm is that of the sum as it is stored.
    for (int k = 0; k < kWidth; ++k) values.lane[k] = BFloat16(values.lane[k] + added.lane[k]);
    return values;
  });
  const float scale = rsqrtf(row.sum([](float value) { return value * value; }) / width + eps);
  row.for_each([=](int pack, Pack<kWidth> values) {
    const auto weights = load<kWidth>(weight, pack);
    store(hidden + start, pack, values);
    for (int k = 0; k < kWidth; ++k) values.lane[k] *= scale * weights.lane[k];
    store(normed + start, pack, values);
  });
}

// Each block takes every gridDim.x-th token, and adds up its own part of the weight's gradient.
template <int kWidth>
__global__ void compute_gradients(const BFloat16* __restrict__ hidden, const BFloat16* __restrict__ weight,
                                  const BFloat16* __restrict__ of_normed,
                                  const BFloat16* __restrict__ of_hidden, int64_t tokens, int width,
                                  float eps, BFloat16* __restrict__ of_sum,
                                  float* __restrict__ weight_parts) {
  weight_parts += int64_t(blockIdx.x) * width;
  for (int64_t token = blockIdx.x; token < tokens; token += gridDim.x) {
    const int64_t start = token * width;
    float squares = 0, dot = 0;
    for (int pack = threadIdx.x; pack < width / kWidth; pack += kThreads) {
      const auto values = load<kWidth>(hidden + start, pack), weights = load<kWidth>(weight, pack);
      const auto upstream = load<kWidth>(of_normed + start, pack);
      for (int k = 0; k < kWidth; ++k) {
        squares += values.lane[k] * values.lane[k];
        dot += upstream.lane[k] * weights.lane[k] * values.lane[k];
      }
    }
    const float scale = rsqrtf(block_sum(squares) / width + eps);
    const float along_values = block_sum(dot) / width * scale * scale;
    for (int pack = threadIdx.x; pack < width / kWidth; pack += kThreads) {
      const auto values = load<kWidth>(hidden + start, pack), weights = load<kWidth>(weight, pack);
      const auto upstream = load<kWidth>(of_normed + start, pack);
      auto gradients = load<kWidth>(of_hidden + start, pack), parts = load<kWidth>(weight_parts, pack);
      for (int k = 0; k < kWidth; ++k) {
        gradients.lane[k] += scale * (upstream.lane[k] * weights.lane[k] - values.lane[k] * along_values);
        parts.lane[k] += upstream.lane[k] * values.lane[k] * scale;
      }
      store(of_sum + start, pack, gradients);
      store(weight_parts, pack, parts);
    }
  }
}

// Checks the tensors, and says whether all can be read in whole packs.
bool check_rows(const torch::Tensor& weight, std::initializer_list<torch::Tensor> tensors) {
  check_tensor(weight, torch::kBFloat16, weight, "the weight");
  TORCH_CHECK(weight.numel() > 0, "the weight must not be empty");
  bool wide = fits_packs(weight, weight.numel());
  for (const auto& tensor : tensors) {
    check_tensor(tensor, torch::kBFloat16, weight, "each input");
    TORCH_CHECK(tensor.sizes() == tensors.begin()->sizes() && tensor.size(-1) == weight.numel(),
                "the inputs must have one shape, with rows as long as the weight");
    wide &= fits_packs(tensor, weight.numel());
  }
  return wide;
}

std::tuple<torch::Tensor, torch::Tensor> norm_forward(torch::Tensor x, torch::Tensor residual,
                                                      torch::Tensor weight, float eps) {
  const bool wide = check_rows(weight, {x, residual});
  const c10::cuda::CUDAGuard guard(x.device());
  const int width = as_int(weight.numel()), tokens = as_int(x.numel() / width);
  auto normed = torch::empty_like(x), hidden = torch::empty_like(x);
  if (tokens == 0) return {normed, hidden};
  const auto kernel = wide ? add_and_norm<8> : add_and_norm<1>;
  kernel<<<tokens, wide ? threads_to_hold<8>(width) : threads_to_hold<1>(width), 0, current_stream()>>>(
      x.data_ptr<BFloat16>(), residual.data_ptr<BFloat16>(), weight.data_ptr<BFloat16>(), width, eps,
      normed.data_ptr<BFloat16>(), hidden.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {normed, hidden};
}

// The gradient of the sum, and rows that add up to that of the weight.
std::tuple<torch::Tensor, torch::Tensor> norm_backward(torch::Tensor hidden, torch::Tensor weight,
                                                       torch::Tensor of_normed, torch::Tensor of_hidden,
                                                       float eps) {
  const bool wide = check_rows(weight, {hidden, of_normed, of_hidden});
  const c10::cuda::CUDAGuard guard(hidden.device());
  const int width = as_int(weight.numel()), tokens = as_int(hidden.numel() / width);
  const int blocks = std::max(1, std::min(tokens, kMaxBlocks));
  auto of_sum = torch::empty_like(hidden);
  auto weight_parts = torch::zeros({blocks, width}, hidden.options().dtype(torch::kFloat));
  const auto kernel = wide ? compute_gradients<8> : compute_gradients<1>;
  kernel<<<blocks, kThreads, 0, current_stream()>>>(
      hidden.data_ptr<BFloat16>(), weight.data_ptr<BFloat16>(), of_normed.data_ptr<BFloat16>(),
      of_hidden.data_ptr<BFloat16>(), tokens, width, eps, of_sum.data_ptr<BFloat16>(),
      weight_parts.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return {of_sum, weight_parts};
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("forward", &norm_forward);
  m.def("backward", &norm_backward);
}
