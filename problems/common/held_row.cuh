// A row that one block keeps in registers, so that several passes over it read memory once.
#pragma once

#include "kernel_tools.cuh"

constexpr int kMaxRowThreads = 1024;

// A full block may use 64 registers a thread. Half of them hold the row.
template <int kWidth>
constexpr int kHeldPacks = kWidth > 4 ? 32 / kWidth : 8;

// What doesn't fit is read again in each pass.
template <int kWidth, typename Read>
class HeldRow {
 public:
  __device__ HeldRow(int packs, Read read) : packs_(packs), read_(read) {
#pragma unroll
    for (int slot = 0; slot < kHeldPacks<kWidth>; ++slot) {
      held_[slot] = pack_in(slot) < packs_ ? read_(pack_in(slot)) : Pack<kWidth>{};
    }
  }

  // Calls visit(pack, values) for each of this thread's packs.
  template <typename Visit>
  __device__ void for_each(Visit visit) const {
#pragma unroll
    for (int slot = 0; slot < kHeldPacks<kWidth>; ++slot) {
      if (pack_in(slot) < packs_) visit(pack_in(slot), held_[slot]);
    }
#pragma unroll 1
    for (int pack = pack_in(kHeldPacks<kWidth>); pack < packs_; pack += blockDim.x) visit(pack, read_(pack));
  }

  // The sum of term(value) over the whole row.
  template <typename Term>
  __device__ float sum(Term term) const {
    float own = 0;
    for_each([&](int, const Pack<kWidth>& values) {
      for (float value : values.lane) own += term(value);
    });
    return block_sum(own);
  }

  // The largest term(value) in the whole row.
  template <typename Term>
  __device__ float max(Term term) const {
    float own = -INFINITY;
    for_each([&](int, const Pack<kWidth>& values) {
      for (float value : values.lane) own = fmaxf(own, term(value));
    });
    return block_max(own);
  }

 private:
  __device__ static int pack_in(int slot) { return slot * blockDim.x + threadIdx.x; }

  int packs_;
  Read read_;
  Pack<kWidth> held_[kHeldPacks<kWidth>];
};

// read(pack) gives that pack of the row.
template <int kWidth, typename Read>
__device__ HeldRow<kWidth, Read> hold_row(int length, Read read) {
  return {length / kWidth, read};
}

// The fewest whole warps that hold a row.
template <int kWidth>
int threads_to_hold(int length) {
  return std::min<int64_t>(kMaxRowThreads, divide_up(length, kWidth * kHeldPacks<kWidth> * kWarp) * kWarp);
}
