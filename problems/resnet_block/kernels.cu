// The input has 3 channels and each activation 64, so a convolution's statistics are taken from the input.
// The convolution itself is then computed once, and written normalised, with the channels last.
#include "fused_block.cuh"
#include "fused_products.cuh"

// The rows of a [pixels, channels] matrix, where the last pack of a row may be short.
struct Rows {
  float* first;
  int channels;
  bool wide;

  __device__ Pack<kOwnChannels> get(int64_t pixel, int channel) const {
    const float* place = first + pixel * channels + channel;
    if (wide) return load<kOwnChannels>(place, 0);
    Pack<kOwnChannels> values;
    for (int k = 0; k < kOwnChannels; ++k) values.lane[k] = channel + k < channels ? place[k] : 0;
    return values;
  }

  __device__ void put(int64_t pixel, int channel, Pack<kOwnChannels> values) const {
    float* place = first + pixel * channels + channel;
    if (wide) return store(place, 0, values);
    for (int k = 0; k < kOwnChannels; ++k) {
      if (channel + k < channels) place[k] = values.lane[k];
    }
  }
};

// out = relu(norm(convolution)), or with kAdds, out = relu(norm(convolution) + out_norm(out)).
template <int kSize, bool kAdds>
__global__ void __launch_bounds__(kThreads, 2)
    write_convolution(Convolution conv, const Norm* __restrict__ norms, Rows out,
                      const Norm* __restrict__ out_norms) {
  const int channel = blockIdx.x * kTileChannels + threadIdx.x * kOwnChannels;
  // Keeping these in registers would leave too few for the tile. The convolution's barrier covers them.
  __shared__ Norm staged[2][kOwnChannels][kAcross];
  if (threadIdx.y < kOwnChannels) {
    const int own = min(channel + threadIdx.y, conv.out_channels - 1);
    staged[0][threadIdx.y][threadIdx.x] = norms[own];
    if (kAdds) staged[1][threadIdx.y][threadIdx.x] = out_norms[own];
  }
  const int tiles = divide_up(conv.pixels, kTilePixels);
  for (int step = blockIdx.y; step < tiles; step += gridDim.y) {
    // Backwards, because what was written last is still in the cache.
    const int tile = tiles - 1 - step;
    const int first = tile * kTilePixels + threadIdx.y * kOwnPixels;
    const int owned = channel < conv.out_channels ? conv.pixels - first : 0;
    Tile values, added = {};
    // These loads come first, so that they are under way during the convolution's.
    for (int own = 0; own < kOwnPixels; ++own) {
      if (kAdds && own < owned) added[own] = out.get(first + own, channel);
    }
    convolve<kSize>(conv, tile, step != blockIdx.y, values);
    for (int k = 0; k < kOwnChannels; ++k) {
      const Norm norm = staged[0][k][threadIdx.x], out_norm = kAdds ? staged[1][k][threadIdx.x] : Norm{};
      for (int own = 0; own < kOwnPixels; ++own) {
        values[own].lane[k] = relu(norm(values[own].lane[k]) + (kAdds ? out_norm(added[own].lane[k]) : 0));
      }
    }
    for (int own = 0; own < kOwnPixels; ++own) {
      if (own < owned) out.put(first + own, channel, values[own]);
    }
  }
}

// Two or three blocks fit on a multiprocessor, so six for each make whole waves.
dim3 grid_for(const Convolution& conv, const torch::Tensor& like) {
  const int64_t most_blocks = 6 * multiprocessors(like);
  return dim3(divide_up(conv.out_channels, kTileChannels),
              std::min(divide_up(conv.pixels, kTilePixels), most_blocks));
}

torch::Tensor patch_products(torch::Tensor x, torch::Tensor weight, int stride, bool is_fused) {
  const auto conv = describe(x, weight, stride, kPatchSide);
  const int quads = quads_in_patch(conv.in_channels), length = quads * kQuad;
  TORCH_CHECK(length <= kStagedFloats, "x has too many channels for this kernel");
  const c10::cuda::CUDAGuard guard(x.device());
  auto products = torch::zeros({length, length}, x.options().dtype(torch::kDouble));
  if (is_fused) {
    TORCH_CHECK(can_fuse(x, weight, stride), "these layers can't be fused");
    const int lines = conv.pixels / conv.width;
    multiply_patches<<<blocks_for(int64_t(lines) * kWarp), kThreads, 0, current_stream()>>>(
        conv, lines, products.data_ptr<double>());
  } else {
    const int tile_pixels = std::min(kThreads, kStagedFloats / length);
    const dim3 grid(divide_up(quads * (quads + 1) / 2, kWarp),
                    std::min<int64_t>(divide_up(conv.pixels, tile_pixels), kMaxBlocks));
    sum_patch_products<<<grid, kThreads, 0, current_stream()>>>(conv, tile_pixels,
                                                                products.data_ptr<double>());
  }
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return products;
}

torch::Tensor convolution_sums(torch::Tensor x, torch::Tensor weight, int stride, torch::Tensor products) {
  const bool is_pointwise = weight.size(-1) == 1;
  const auto conv = describe(x, weight, stride, is_pointwise ? 1 : kPatchSide);
  const c10::cuda::CUDAGuard guard(x.device());
  auto sums = empty_sums(x, conv.pixels, conv.out_channels, 1);
  const auto kernel = is_pointwise ? weigh_products<1> : weigh_products<kPatchSide>;
  kernel<<<conv.out_channels, kWarp, 0, current_stream()>>>(conv, checked_products(products, x, conv),
                                                            static_cast<Sums*>(sums.data_ptr()));
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return sums;
}

template <int kSize, bool kAdds>
torch::Tensor start_writing(const Convolution& conv, const torch::Tensor& norms, const torch::Tensor& out,
                            const Norm* out_norms) {
  const c10::cuda::CUDAGuard guard(out.device());
  const Rows rows{out.data_ptr<float>(), conv.out_channels, fits_packs(out, conv.out_channels)};
  write_convolution<kSize, kAdds><<<grid_for(conv, out), dim3(kAcross, kDown), 0, current_stream()>>>(
      conv, checked_norms(norms, out, conv.out_channels), rows, out_norms);
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

// A 3x3 convolution, its norm and a ReLU. The result is NHWC.
torch::Tensor first_layer(torch::Tensor x, torch::Tensor weight, int stride, torch::Tensor norms) {
  const auto conv = describe(x, weight, stride, 3);
  auto out = torch::empty({x.size(0), conv.out_height, conv.out_width, conv.out_channels}, x.options());
  return start_writing<3, false>(conv, norms, out, nullptr);
}

// Normalises `branch`, which is NHWC, adds a normalised 1x1 convolution and takes the ReLU, all in place.
torch::Tensor add_shortcut(torch::Tensor x, torch::Tensor weight, int stride, torch::Tensor norms,
                           torch::Tensor branch, torch::Tensor branch_norms) {
  const auto conv = describe(x, weight, stride, 1);
  check_floats(branch, x, "the branch");
  TORCH_CHECK(branch.numel() == int64_t(conv.pixels) * conv.out_channels, "the branches must agree in shape");
  return start_writing<1, true>(conv, norms, branch, checked_norms(branch_norms, x, conv.out_channels));
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("patch_products", &patch_products);
  m.def("convolution_sums", &convolution_sums);
  m.def("column_sums", &column_sums);
  m.def("channel_norms", &channel_norms);
  m.def("first_layer", &first_layer);
  m.def("can_fuse", &can_fuse);
  m.def("fused_block", &fused_block);
  m.def("add_shortcut", &add_shortcut);
}
