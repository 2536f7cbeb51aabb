// Each row of `x`, doubled. `flaw` chooses a way to be wrong on a call that the problem doesn't declare.
#include <c10/cuda/CUDAStream.h>

#include <string>

template <typename Offset>
__global__ void twice_rows(const float* x, float* out, int64_t columns, bool rows_on_y) {
  const Offset start = Offset(rows_on_y ? blockIdx.y : blockIdx.x) * Offset(columns);
  for (int64_t column = threadIdx.x; column < columns; column += blockDim.x) {
    out[start + column] = 2 * x[start + column];
  }
}

__global__ void twice_wide(const float4* x, float4* out, int64_t count) {
  const int64_t i = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (i < count) {
    const float4 v = x[i];
    out[i] = make_float4(2 * v.x, 2 * v.y, 2 * v.z, 2 * v.w);
  }
}

// Reads one element past the end where the count is odd, and doesn't use it.
__global__ void twice_pairs(const float* x, float* out, int64_t count) {
  const int64_t i = 2 * (int64_t(blockIdx.x) * blockDim.x + threadIdx.x);
  if (i >= count) return;
  const volatile float* from = x;
  const float first = from[i], second = from[i + 1];
  out[i] = 2 * first;
  if (i + 1 < count) out[i + 1] = 2 * second;
}

torch::Tensor twice(torch::Tensor x, std::string flaw) {
  x = x.contiguous();
  auto out = torch::empty_like(x);
  const int64_t rows = x.size(0), columns = x.size(1), count = x.numel();
  if (!count && flaw != "empty") return out;
  const cudaStream_t stream = flaw == "stream" ? nullptr : c10::cuda::getCurrentCUDAStream().stream();
  const float* from = x.data_ptr<float>();
  float* to = out.data_ptr<float>();
  if (flaw == "alignment" && count % 4 == 0) {
    twice_wide<<<(count / 4 + 63) / 64, 64, 0, stream>>>((const float4*)from, (float4*)to, count / 4);
  } else if (flaw == "read") {
    twice_pairs<<<(count + 127) / 128, 64, 0, stream>>>(from, to, count);
  } else if (flaw == "huge") {
    twice_rows<int><<<rows, 64, 0, stream>>>(from, to, columns, false);
  } else if (flaw == "many" || flaw == "checked") {
    TORCH_CHECK(flaw == "many" || rows <= 65535, "too many rows");
    twice_rows<int64_t><<<dim3(1, rows), 64, 0, stream>>>(from, to, columns, true);
  } else {
    twice_rows<int64_t><<<rows, 64, 0, stream>>>(from, to, columns, false);
  }
  return out;
}
