// One block for each row, which stays in registers while its maximum and its sum are found.
#include "held_row.cuh"

template <int kWidth>
__global__ void __launch_bounds__(kMaxRowThreads, 1)
    softmax_rows(const float* __restrict__ x, int width, float* __restrict__ out) {
  x += int64_t(blockIdx.x) * width;
  out += int64_t(blockIdx.x) * width;
  const auto row = hold_row<kWidth>(width, [=](int pack) { return load<kWidth>(x, pack); });
  const float largest = row.max([](float value) { return value; });
  const float share = 1 / row.sum([=](float value) { return __expf(value - largest); });
  row.for_each([=](int pack, Pack<kWidth> values) {
    for (float& value : values.lane) value = __expf(value - largest) * share;
    store(out, pack, values);
  });
}

template <int kWidth>
void start_blocks(const torch::Tensor& x, int width, const torch::Tensor& out) {
  softmax_rows<kWidth><<<as_int(x.numel() / width), threads_to_hold<kWidth>(width), 0, current_stream()>>>(
      x.data_ptr<float>(), width, out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
}

torch::Tensor wide_softmax(torch::Tensor x) {
  check_floats(x, x, "x");
  const c10::cuda::CUDAGuard guard(x.device());
  const int width = as_int(x.size(-1));
  auto out = torch::empty_like(x);
  if (x.numel() > 0) (fits_packs(x, width) ? start_blocks<4> : start_blocks<1>)(x, width, out);
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("softmax", &wide_softmax); }
