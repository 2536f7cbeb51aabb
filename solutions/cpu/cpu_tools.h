// What the C++ entries share.
#pragma once

#include <ATen/Parallel.h>
#include <torch/extension.h>

#include <vector>

// Floats are summed in blocks of this many, and the blocks in doubles: vector speed, little rounding.
constexpr int64_t kBlock = 2048;

inline int64_t divide_up(int64_t count, int64_t size) { return (count + size - 1) / size; }

inline void check_floats(const torch::Tensor& tensor, const char* name) {
  TORCH_CHECK(tensor.is_cpu(), name, " must be on the CPU");
  TORCH_CHECK(tensor.scalar_type() == torch::kFloat, name, " must be float32");
  TORCH_CHECK(tensor.is_contiguous(), name, " must be contiguous");
}

// Calls body(block, first, last) for each block of `size` among `count` items, on torch's threads.
// Up to `alone` blocks stay on the calling thread.
template <typename Body>
void for_blocks(int64_t count, int64_t size, const Body& body, int64_t alone = 2) {
  at::parallel_for(0, divide_up(count, size), alone, [&](int64_t begin, int64_t end) {
    for (int64_t block = begin; block < end; ++block)
      body(block, block * size, std::min(count, (block + 1) * size));
  });
}
