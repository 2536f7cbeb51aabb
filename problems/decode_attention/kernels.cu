// One block for each cached head and up to eight of its queries. Each warp streams tiles of 16 keys from
// memory straight into tensor-core fragments, with a running softmax. The warps merge once, at the end.
//
// A product doesn't care in which order its dimensions come, so each lane loads 16 contiguous bytes and
// takes them for whichever dimensions its fragment holds. In every fragment, lane = 4 * row + column.
#include <cfloat>

#include "kernel_tools.cuh"

using at::BFloat16;
// Eight bfloat16s, in pairs.
using Words = Pack<4, uint32_t>;

constexpr int kWarps = 4, kKeys = 16, kQueries = 8;

// sums += a b, for a of 16 by 16 and b of 16 by 8. A lane has rows `row` and `row + 8` of the sums, and of
// each, columns `2 * column` and the next.
__device__ void multiply_add(float (&sums)[2][2], uint4 a, uint2 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
      "{%0,%1,%2,%3};"
      : "+f"(sums[0][0]), "+f"(sums[0][1]), "+f"(sums[1][0]), "+f"(sums[1][1])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// Rounds an 8 by 8 block of sums, and lays it out as half of a second operand.
__device__ uint32_t as_operand(const float (&pair)[2]) {
  uint32_t rounded, transposed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(rounded) : "f"(pair[1]), "f"(pair[0]));
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(transposed) : "r"(rounded));
  return transposed;
}

__device__ uint32_t low_halves(uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x5410); }
__device__ uint32_t high_halves(uint32_t a, uint32_t b) { return __byte_perm(a, b, 0x7632); }

template <typename Combine>
__device__ float across_rows(float value, Combine combine) {
  for (int distance = 4; distance < kWarp; distance *= 2) {
    value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// A [length, kDim] matrix. Rows past the end repeat the last.
template <int kDim>
struct Matrix {
  const BFloat16* first;
  int length;
  __device__ Words words(int row, int pack) const {
    return reinterpret_cast<const Words*>(first + int64_t(min(row, length - 1)) * kDim)[pack];
  }
};

// What the warps of a block hand to one another.
template <int kDim>
struct Parts {
  float largest[kWarps][kQueries], total[kWarps][kQueries], out[kWarps][kQueries][kDim];

  __device__ float merged(int query, int dim, float scale) const {
    float overall = -FLT_MAX, sum = 0, weights = 0;
    for (int warp = 0; warp < kWarps; ++warp) overall = fmaxf(overall, largest[warp][query]);
    for (int warp = 0; warp < kWarps; ++warp) {
      const float share = exp2f((largest[warp][query] - overall) * scale);
      sum += share * out[warp][query][dim];
      weights += share * total[warp][query];
    }
    return sum / weights;
  }
};

// One warp's attention so far. A lane follows two queries: `2 * column` and the next.
template <int kDim>
class Attention {
 public:
  // `scale` turns a score into a power of two.
  __device__ Attention(Matrix<kDim> q, float scale) : scale_(scale) {
    for (int part = 0; part < kDim / 32; ++part) queries_[part] = q.words(row(), 4 * part + column());
  }

  __device__ void add_tile(Matrix<kDim> k, Matrix<kDim> v, int first) {
    float weights[2][2] = {};
    score(k, first, weights);
    weigh(weights);
    add_values(v, first, {as_operand(weights[0]), as_operand(weights[1])});
  }

  __device__ void hand_over(Parts<kDim>& parts, int warp) const {
    for (int own = 0; own < 2; ++own) {
      const int query = 2 * column() + own;
      const float total = across_rows(total_[own], [](float a, float b) { return a + b; });
      if (row() == 0) parts.largest[warp][query] = largest_[own];
      if (row() == 0) parts.total[warp][query] = total;
      for (int pair = 0; pair < kDim / 16; ++pair) {
        const int dim = pair / 4 * 64 + 8 * row() + pair % 4 * 2;
        for (int next = 0; next < 2; ++next) parts.out[warp][query][dim + next] = out_[pair][next][own];
      }
    }
  }

 private:
  __device__ static int row() { return threadIdx.x % kWarp / 4; }
  __device__ static int column() { return threadIdx.x % 4; }

  // Keys by queries.
  __device__ void score(Matrix<kDim> k, int first, float (&scores)[2][2]) const {
    Words upper[kDim / 32], lower[kDim / 32];
    for (int part = 0; part < kDim / 32; ++part) {
      upper[part] = k.words(first + row(), 4 * part + column());
      lower[part] = k.words(first + row() + 8, 4 * part + column());
    }
    for (int part = 0; part < kDim / 32; ++part) {
      const auto &a = upper[part].lane, &b = lower[part].lane, &q = queries_[part].lane;
      multiply_add(scores, {a[0], b[0], a[1], b[1]}, {q[0], q[1]});
      multiply_add(scores, {a[2], b[2], a[3], b[3]}, {q[2], q[3]});
    }
    for (int half = 0; half < 2; ++half) {
      if (first + row() + 8 * half >= k.length) scores[half][0] = scores[half][1] = -INFINITY;
    }
  }

  // Turns scores into weights about the largest so far, and rescales what came before.
  __device__ void weigh(float (&scores)[2][2]) {
    for (int own = 0; own < 2; ++own) {
      const float largest = across_rows(fmaxf(largest_[own], fmaxf(scores[0][own], scores[1][own])),
                                        [](float a, float b) { return fmaxf(a, b); });
      const float kept = exp2f((largest_[own] - largest) * scale_);
      largest_[own] = largest;
      for (auto& keys : scores) keys[own] = exp2f((keys[own] - largest) * scale_);
      total_[own] = total_[own] * kept + scores[0][own] + scores[1][own];
      for (auto& pair : out_) {
        for (auto& dim : pair) dim[own] *= kept;
      }
    }
  }

  // Dimensions by queries. An operand's words pair two keys, and memory's pair two dimensions.
  __device__ void add_values(Matrix<kDim> v, int first, uint2 weights) {
    Words values[kDim / 64][4];
    for (int part = 0; part < kDim / 64; ++part) {
      for (int key = 0; key < 4; ++key) {
        values[part][key] = v.words(first + key / 2 * 8 + 2 * column() + key % 2, 8 * part + row());
      }
    }
    for (int pair = 0; pair < kDim / 16; ++pair) {
      const auto word = [&](int key) { return values[pair / 4][key].lane[pair % 4]; };
      const uint4 transposed{low_halves(word(0), word(1)), high_halves(word(0), word(1)),
                             low_halves(word(2), word(3)), high_halves(word(2), word(3))};
      multiply_add(out_[pair], transposed, weights);
    }
  }

  const float scale_;
  Words queries_[kDim / 32];
  float largest_[2] = {-FLT_MAX, -FLT_MAX}, total_[2] = {}, out_[kDim / 16][2][2] = {};
};

template <int kDim>
__global__ void __launch_bounds__(kWarps* kWarp, 4)
    attend_heads(const BFloat16* __restrict__ q, const BFloat16* __restrict__ k,
                 const BFloat16* __restrict__ v, int group, int context, float scale,
                 BFloat16* __restrict__ out) {
  __shared__ Parts<kDim> parts;
  const int warp = threadIdx.x / kWarp, queries = min(kQueries, group - int(blockIdx.y) * kQueries);
  const int64_t q_start = (int64_t(blockIdx.x) * group + blockIdx.y * kQueries) * kDim;
  const int64_t cache_start = int64_t(blockIdx.x) * context * kDim;
  Attention<kDim> attention({q + q_start, queries}, scale);
  for (int first = warp * kKeys; first < context; first += kWarps * kKeys) {
    attention.add_tile({k + cache_start, context}, {v + cache_start, context}, first);
  }
  attention.hand_over(parts, warp);
  __syncthreads();
  for (int i = threadIdx.x; i < queries * kDim; i += kWarps * kWarp) {
    out[q_start + i] = parts.merged(i / kDim, i % kDim, scale);
  }
}

torch::Tensor attend(torch::Tensor q, torch::Tensor k, torch::Tensor v) {
  for (auto* tensor : {&q, &k, &v}) {
    check_tensor(*tensor, torch::kBFloat16, q, "each input");
    TORCH_CHECK(tensor->dim() == 4, "each input must be [batch, heads, tokens, head_dim]");
    if (!fits_packs(*tensor, tensor->size(3))) *tensor = tensor->clone();
  }
  const int64_t dim = q.size(3);
  TORCH_CHECK(q.size(2) == 1 && (dim == 64 || dim == 128), "q must be one token, with heads of 64 or 128");
  TORCH_CHECK(k.sizes() == v.sizes() && k.size(1) > 0 && k.size(0) == q.size(0) && k.size(3) == dim &&
                  q.size(1) % k.size(1) == 0,
              "k and v must have one shape, with q's batch and a whole share of its heads");
  const c10::cuda::CUDAGuard guard(q.device());
  auto out = torch::empty_like(q);
  if (out.numel() == 0) return out;
  TORCH_CHECK(k.size(2) > 0, "the cache must not be empty");
  const int group = as_int(q.size(1) / k.size(1));
  const dim3 grid(as_int(k.size(0) * k.size(1)), divide_up(group, kQueries));
  TORCH_CHECK(grid.y <= 65535, "too many query heads share a cached head");
  const auto kernel = dim == 64 ? attend_heads<64> : attend_heads<128>;
  kernel<<<grid, kWarps * kWarp, 0, current_stream()>>>(
      q.data_ptr<BFloat16>(), k.data_ptr<BFloat16>(), v.data_ptr<BFloat16>(), group, as_int(k.size(2)),
      M_LOG2E / sqrt(double(dim)), out.data_ptr<BFloat16>());
  C10_CUDA_KERNEL_LAUNCH_CHECK();
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("attend", &attend); }
