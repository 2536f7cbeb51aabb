// Each function doubles a 16 by 16 matrix, and leans on one rule of CUDA's runtime or libraries.
#include <ATen/cuda/CUDAContext.h>
#include <cublas_v2.h>
#include <mma.h>
#include <torch/extension.h>

__global__ void add_twice(const float* x, float* sums) { sums[threadIdx.x] += 2 * x[threadIdx.x]; }

enum Allocation { kCleared, kUnset, kUnsetAsync, kKept };

torch::Tensor allocated(torch::Tensor x, int how) {
  static float* kept = nullptr;
  float* sums = kept;
  if (!sums) how == kUnsetAsync ? cudaMallocAsync(&sums, x.nbytes(), 0) : cudaMalloc(&sums, x.nbytes());
  if (how == kCleared) cudaMemset(sums, 0, x.nbytes());
  add_twice<<<1, 256>>>(x.data_ptr<float>(), sums);
  auto out = torch::empty_like(x);
  cudaMemcpy(out.data_ptr(), sums, x.nbytes(), cudaMemcpyDeviceToDevice);
  // It is left clean for the next call, and only its first use is wrong.
  cudaMemset(sums, 0, x.nbytes());
  how == kKept ? void(kept = sums) : void(cudaFree(sums));
  return out;
}

__global__ void through_fragment(const float* x, float* out, int stride) {
  using namespace nvcuda::wmma;
  __shared__ __align__(32) float tile[16 * 24];
  for (int i = threadIdx.x; i < 256; i += 32) tile[i / 16 * stride + i % 16] = 2 * x[i];
  __syncthreads();
  fragment<accumulator, 16, 16, 16, float> values;
  load_matrix_sync(values, tile, stride, mem_row_major);
  store_matrix_sync(out, values, 16, mem_row_major);
}

torch::Tensor strided(torch::Tensor x, int stride) {
  auto out = torch::empty_like(x);
  through_fragment<<<1, 32>>>(x.data_ptr<float>(), out.data_ptr<float>(), stride);
  return out;
}

torch::Tensor aligned(torch::Tensor x, int bytes) {
  std::vector<torch::Tensor> made{x};
  for (int size = 1; size < 50; ++size) made.push_back(size % 2 ? x.new_empty({size}) : x + size);
  for (const auto& each : made) TORCH_CHECK(uintptr_t(each.data_ptr()) % bytes == 0);
  return x * 2;
}

torch::Tensor by_rows(torch::Tensor x, int pitch) {
  auto wide = torch::cat({x * 2, x}, 1), out = torch::zeros_like(x);
  cudaMemcpy2D(out.data_ptr(), 64, wide.data_ptr(), pitch, 64, 16, cudaMemcpyDeviceToDevice);
  return out;
}

enum Product { kPlain, kTensorOps, kPedantic, kOtherHandle, kMixed };

torch::Tensor product(torch::Tensor x, int how) {
  cublasHandle_t own;
  cublasCreate(&own);
  if (how != kPlain) cublasSetMathMode(own, CUBLAS_TENSOR_OP_MATH);
  auto out = torch::zeros_like(x), identity = torch::eye(16, x.options());
  if (how == kMixed) identity = identity.to(torch::kHalf);
  const float two = 2, zero = 0;
  cublasGemmEx(how == kOtherHandle ? at::cuda::getCurrentCUDABlasHandle() : own, CUBLAS_OP_N, CUBLAS_OP_N, 16,
               16, 16, &two, identity.data_ptr(), how == kMixed ? CUDA_R_16F : CUDA_R_32F, 16, x.data_ptr(),
               CUDA_R_32F, 16, &zero, out.data_ptr(), CUDA_R_32F, 16,
               how == kPedantic ? CUBLAS_COMPUTE_32F_PEDANTIC : CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  cublasDestroy(own);
  return out;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
  m.def("allocated", &allocated);
  m.def("strided", &strided);
  m.def("aligned", &aligned);
  m.def("by_rows", &by_rows);
  m.def("product", &product);
}
