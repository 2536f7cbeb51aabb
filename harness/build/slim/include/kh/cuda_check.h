// Stands in for c10/cuda/CUDAException.h, whose macros change from one version of torch to the next.
#pragma once
#pragma GCC system_header

namespace kh {
void raise_cuda_error(int error);
}

#define C10_CUDA_CHECK(expression)                                 \
  do {                                                             \
    const cudaError_t kh_error = expression;                       \
    if (kh_error != cudaSuccess) ::kh::raise_cuda_error(kh_error); \
  } while (0)
