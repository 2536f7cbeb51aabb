// Stands in for c10/cuda/CUDAStream.h.
#pragma once
#pragma GCC system_header

namespace c10::cuda {

class CUDAStream {
 public:
#include "pasted/CUDAStream.h"
 private:
  // The real class has no default constructor either.
  explicit CUDAStream(const CUDAStream*);
  int64_t opaque_[2];
};

}  // namespace c10::cuda
