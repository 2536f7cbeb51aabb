// Stands in for c10/cuda/CUDAGuard.h. Guards never move, so their storage only has to be large enough.
#pragma once
#pragma GCC system_header

namespace c10::cuda {

struct CUDAGuard {
  ~CUDAGuard();
#include "pasted/CUDAGuard.h"
 private:
  int64_t opaque_[8];
};

struct OptionalCUDAGuard {
  OptionalCUDAGuard();
  ~OptionalCUDAGuard();
#include "pasted/OptionalCUDAGuard.h"
 private:
  int64_t opaque_[8];
};

}  // namespace c10::cuda
