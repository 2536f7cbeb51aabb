// One block for each group of an image, which stays in registers. That makes it free to take the variance
// about the true mean, in a pass of its own.
#include "held_row.cuh"

struct Groups {
  const float *weight, *bias;
  int count, channels_each, pixels;
  float eps;
};

template <int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    normalise_groups(const float* __restrict__ x, Groups groups, float* __restrict__ out) {
  const int length = groups.channels_each * groups.pixels;
  x += int64_t(blockIdx.x) * length;
  out += int64_t(blockIdx.x) * length;
  const auto group = hold_row<kWidth>(length, [=](int pack) { return load<kWidth>(x, pack); });
  const float mean = group.sum([](float value) { return value; }) / length;
  const float variance = group.sum([=](float value) { return (value - mean) * (value - mean); }) / length;
  const float scale = rsqrtf(variance + groups.eps);
  const unsigned first_channel = blockIdx.x % groups.count * groups.channels_each;
  const unsigned packs_in_channel = groups.pixels / kWidth;
  group.for_each([=](int pack, Pack<kWidth> values) {
    const int channel = first_channel + pack / packs_in_channel;
    const float gain = scale * __ldg(groups.weight + channel), bias = __ldg(groups.bias + channel);
    for (float& value : values.lane) value = silu((value - mean) * gain + bias);
    store(out, pack, values);
  });
}

template <int kWidth>
void start_blocks(const torch::Tensor& x, const Groups& groups, const torch::Tensor& out) {
  const int threads = threads_to_hold<kWidth>(as_int(int64_t(groups.channels_each) * groups.pixels));
  normalise_groups<kWidth><<<as_int(x.size(0) * groups.count), threads, 0, current_stream()>>>(
      x.data_ptr<float>(), groups, out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

torch::Tensor group_norm_silu(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, int count,
                              float eps) {
  check_floats(x, x, "x");
  check_floats(weight, x, "the weight");
  check_floats(bias, x, "the bias");
  const int channels = as_int(x.size(1));
  TORCH_CHECK(weight.numel() == channels && bias.numel() == channels, "x must have the layer's channels");
  TORCH_CHECK(count > 0 && channels % count == 0, "the groups must divide the channels");
  const c10::cuda::CUDAGuard guard(x.device());
  auto out = torch::empty_like(x);
  if (x.numel() == 0) return out;
  const int pixels = as_int(x.numel() / x.size(0) / channels);
  const Groups groups{weight.data_ptr<float>(), bias.data_ptr<float>(), count, channels / count, pixels, eps};
  (fits_packs(x, pixels) ? start_blocks<4> : start_blocks<1>)(x, groups, out);
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("group_norm_silu", &group_norm_silu); }
