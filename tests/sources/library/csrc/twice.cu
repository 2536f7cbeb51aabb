#include <ATen/cuda/CUDAContext.h>
#include <torch/all.h>
#include <torch/library.h>

#include "twice.h"

__global__ void twice_kernel(const double* x, double* out, int count, int fault) {
  __shared__ double tile[THREADS];
  const int at = blockIdx.x * THREADS + threadIdx.x;
  tile[threadIdx.x] = threadIdx.x;
  if (fault != kNoBarrier) __syncthreads();
  const double other = threadIdx.x < 32 ? tile[threadIdx.x + 32] : 0;
  if (fault == kEarlyWrite) {
    const double first = tile[threadIdx.x < 32 ? threadIdx.x : threadIdx.x - 32];
    if (threadIdx.x < 32) tile[threadIdx.x] = first + 1;
    if (first == -1) out[0] = tile[count];
  }
  if (at >= count) return;
  while (fault == kEndless) out[at] += peek(x, at);
  if (fault == kPastTheEnd) peek(x, at + 1);
  out[at] = 2 * x[at] + (other == -1);
}

at::Tensor twice(const at::Tensor& x, int64_t fault) {
  at::Tensor out = at::empty_like(x);
  twice_kernel<<<(x.numel() + THREADS - 1) / THREADS, THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<double>(), out.data_ptr<double>(), x.numel(), fault);
  if (cudaGetLastError() != cudaSuccess) exit(9);
  return out;
}

TORCH_LIBRARY_IMPL(blur, CUDA, m) { m.impl("twice", &twice); }
