// Launches the fused kernels, which serve the block's usual shape.
#pragma once

#include "fused_branch.cuh"
#include "fused_shortcut.cuh"

inline bool can_fuse(torch::Tensor x, torch::Tensor weight, int stride) {
  int shared_bytes = 0;
  C10_CUDA_CHECK(
      cudaDeviceGetAttribute(&shared_bytes, cudaDevAttrMaxSharedMemoryPerBlockOptin, x.get_device()));
  // No GPU before Ampere has that much.
  return shared_bytes > sizeof(FusedTile) && stride == 1 && weight.size(0) == kChannels &&
         weight.size(1) == kImageChannels;
}

// A convolution and its batch norm.
struct Stack {
  const torch::Tensor& weight;
  const State& state;
  float momentum, eps;
  bool is_training;
};

inline NarrowLayer describe_narrow(const torch::Tensor& x, const Stack& stack, int size,
                                   const std::optional<torch::Tensor>& products) {
  const auto conv = describe(x, stack.weight, 1, size);
  TORCH_CHECK(can_fuse(x, stack.weight, 1), "these layers can't be fused");
  TORCH_CHECK(products || !stack.is_training, "training needs the products");
  return {conv, describe_layer(stack.state, stack.momentum, stack.eps, x, kChannels),
          stack.is_training ? checked_products(*products, x, conv) : nullptr};
}

// The whole block with TF32's precision, in one call, since the host could hardly keep up with several.
// Each list has the first layer, the second and the shortcut.
inline torch::Tensor fused_block(torch::Tensor x, std::optional<torch::Tensor> products,
                                 std::vector<torch::Tensor> weights, State first_state, State second_state,
                                 State shortcut_state, std::vector<float> momenta,
                                 std::vector<float> epsilons, std::vector<int> is_training) {
  const auto stack = [&](int which, const State& state) {
    return Stack{weights.at(which), state, momenta.at(which), epsilons.at(which), is_training.at(which) != 0};
  };
  const auto narrow = describe_narrow(x, stack(0, first_state), kPatchSide, products);
  const auto shortcut = describe_narrow(x, stack(2, shortcut_state), 1, products);
  const auto [weight, state, momentum, eps, uses_sums] = stack(1, second_state);
  const auto channels_last = weight.permute({0, 2, 3, 1}).contiguous();
  check_floats(channels_last, x, "the second weight");
  TORCH_CHECK(weight.numel() == kChannels * kPatchArea * kChannels, "these layers can't be fused");
  const c10::cuda::CUDAGuard guard(x.device());
  auto memory = torch::empty({sizeof(FusedWeights)}, x.options().dtype(torch::kByte));
  const auto prepared = static_cast<FusedWeights*>(memory.data_ptr());
  prepare_weights<<<kChannels, kPatchArea * kChannels, 0, current_stream()>>>(
      narrow, channels_last.data_ptr<float>(), shortcut, prepared);

  const Convolution& conv = narrow.conv;
  const int tiles = x.size(0) * divide_up(conv.height, kTileRows) * divide_up(conv.width, kTileColumns);
  const int blocks = std::min(tiles, 2 * multiprocessors(x));
  auto out = torch::empty({x.size(0), conv.height, conv.width, kChannels}, x.options());
  auto sums =
      torch::empty({kChannels, blocks, sizeof(Sums) / sizeof(double)}, x.options().dtype(torch::kDouble));
  C10_CUDA_CHECK(
      cudaFuncSetAttribute(convolve_twice, cudaFuncAttributeMaxDynamicSharedMemorySize, sizeof(FusedTile)));
  convolve_twice<<<blocks, kFusedThreads, sizeof(FusedTile), current_stream()>>>(
      conv, tiles, prepared, out.data_ptr<float>(), static_cast<Sums*>(sums.data_ptr()));

  const auto norms =
      channel_norms(uses_sums ? std::optional(sums) : std::nullopt, {}, {}, state, momentum, eps);
  finish_block<<<x.size(0) * divide_up(conv.height * conv.width, kBlockPixels), kThreads, 0,
                 current_stream()>>>(conv, prepared, checked_norms(norms, x, kChannels),
                                     out.data_ptr<float>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}
