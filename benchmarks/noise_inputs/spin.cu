#include <torch/extension.h>

// The GPU's own wall clock, which doesn't depend on its frequency.
__device__ int64_t now_ns() {
  int64_t time;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
  return time;
}

__global__ void spin_kernel(int64_t nanoseconds) {
  for (const int64_t start = now_ns(); now_ns() - start < nanoseconds;) {
  }
}

void spin(int64_t nanoseconds) { spin_kernel<<<1, 1>>>(nanoseconds); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("spin", &spin); }
