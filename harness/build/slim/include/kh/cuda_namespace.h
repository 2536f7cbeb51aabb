// Stands in for c10/cuda/CUDAMacros.h, which every CUDA header of torch's includes.
#pragma once
#pragma GCC system_header

#include <cuda_runtime_api.h>

namespace c10::cuda {}

namespace at::cuda {
using namespace c10::cuda;
}
