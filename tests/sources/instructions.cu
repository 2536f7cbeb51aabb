// Runs each line of instructions.txt, which instruction_answers.py passes in as INSTRUCTIONS.
#include <torch/extension.h>

constexpr int kThreads = 256;

// D starts as zero in every width, and the one that the line writes is the result.
#define RUN(row, operands, ptx)                                                             \
  asm volatile(                                                                             \
      "{ .reg .b64 A64, B64, C64, D64, W; .reg .b32 A32, B32, C32, D32, S, T0, T1, T2, T3;" \
      ".reg .b16 A16, B16, C16, D16; .reg .pred P, Q;"                                      \
      "mov.b64 A64, %1; mov.b64 B64, %2; mov.b64 C64, %3; mov.b32 S, %4;"                   \
      "cvt.u32.u64 A32, A64; cvt.u32.u64 B32, B64; cvt.u32.u64 C32, C64;"                   \
      "cvt.u16.u64 A16, A64; cvt.u16.u64 B16, B64; cvt.u16.u64 C16, C64;"                   \
      "setp.lt.s32 P, C32, 0; mov.b64 D64, 0; mov.b32 D32, 0; mov.b16 D16, 0;" ptx          \
      "; cvt.u64.u32 W, D32; or.b64 D64, D64, W; cvt.u64.u16 W, D16; or.b64 %0, D64, W; }"  \
      : "=l"(out[row * kThreads])                                                           \
      : "l"(in[3 * operands * kThreads]), "l"(in[(3 * operands + 1) * kThreads]),           \
        "l"(in[(3 * operands + 2) * kThreads]), "r"(own)                                    \
      : "memory");

__global__ void run_kernel(const int64_t* in, int64_t* out) {
  __shared__ uint4 shared[kThreads];
  const uint32_t own = __cvta_generic_to_shared(shared + threadIdx.x);
  in += threadIdx.x;
  out += threadIdx.x;
  INSTRUCTIONS
}

void run(torch::Tensor in, torch::Tensor out) {
  run_kernel<<<1, kThreads>>>(in.data_ptr<int64_t>(), out.data_ptr<int64_t>());
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
