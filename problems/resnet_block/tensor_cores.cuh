// Products of small matrices, on the tensor cores of Ampere and later.
#pragma once

#include <cuda_fp16.h>

// A row holds 64 halves, as eight chunks of 16 bytes.
constexpr int kRowHalves = 64, kChunkHalves = 8, kRowChunks = kRowHalves / kChunkHalves;

// Each row has its chunks in another order, so that the same chunk of eight rows lies in different banks.
__device__ inline int swizzled(int row, int column) {
  return row * kRowHalves + (column ^ row % kRowChunks * kChunkHalves);
}

__device__ inline unsigned bits_of(__half2 pair) { return *reinterpret_cast<unsigned*>(&pair); }

// Each lane gives one row of four 8x8 matrices.
__device__ inline void load_matrices(const __half* row, unsigned (&out)[4]) {
#if __CUDA_ARCH__ >= 800
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(out[0]), "=r"(out[1]), "=r"(out[2]), "=r"(out[3])
               : "r"(unsigned(__cvta_generic_to_shared(row)))
               : "memory");
#endif
}

// The product of a 16x16 and a 16x8 matrix of halves.
__device__ inline void multiply_add(const unsigned (&a)[4], unsigned b0, unsigned b1, float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#endif
}

__device__ inline unsigned as_tf32(float value) {
  unsigned bits = 0;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
#endif
  return bits;
}

// The product of a 16x8 and an 8x8 matrix.
__device__ inline void multiply_add_tf32(const unsigned (&a)[4], const unsigned (&b)[2], float (&sums)[4]) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
#endif
}
