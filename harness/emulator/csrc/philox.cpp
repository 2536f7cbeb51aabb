// The random bits that torch's CUDA kernels draw, each at the element that it would go to.
#include <array>

#include "kernel.h"

namespace {

// Philox4x32-10, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
std::array<u32, 4> philox(u64 seed, u64 subsequence, u64 counter) {
  std::array<u32, 4> words{u32(counter), u32(counter >> 32), u32(subsequence), u32(subsequence >> 32)};
  u32 keys[] = {u32(seed), u32(seed >> 32)};
  for (int round = 0; round < 10; ++round) {
    const u64 low = u64(0xD2511F53) * words[0], high = u64(0xCD9E8D57) * words[2];
    words = {u32(high >> 32) ^ words[1] ^ keys[0], u32(high), u32(low >> 32) ^ words[3] ^ keys[1], u32(low)};
    keys[0] += 0x9E3779B9;
    keys[1] += 0xBB67AE85;
  }
  return words;
}

}  // namespace

// Each thread draws four words. `out` has the shape (4, threads).
extern "C" void kh_philox(u64 seed, u64 turn, u64 threads, u32* out) {
  for (u64 thread = 0; thread < threads; ++thread) {
    const auto words = philox(seed, thread, turn);
    for (u32 word = 0; word < 4; ++word) out[word * threads + thread] = words[word];
  }
}
