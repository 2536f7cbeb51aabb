#include "shadow.h"

#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <vector>

namespace {

// Fresh pages cost more than the accesses that they record, so this much is kept between launches.
constexpr u64 kKeptBytes = 1ul << 30, kSmallBytes = 32 << 20;
constexpr u32 kLatestStart = 1u << 30;

struct Mapping {
  char* start;
  u64 size, used;
};

// The first is the one that is kept.
std::vector<Mapping> mappings;
std::mutex mutex;
u32 start_time = 1;

}  // namespace

u32 begin_launch_shadow() { return start_time; }

void* take_shadow(u64 size) {
  const std::lock_guard lock(mutex);
  while (mappings.empty() || mappings.back().used + size > mappings.back().size) {
    const u64 whole = mappings.empty() ? kKeptBytes : std::max(size, kKeptBytes);
    void* start =
        mmap(nullptr, whole, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED) return nullptr;
    // A small launch stays within the first pages.
    madvise(static_cast<char*>(start) + kSmallBytes, whole - kSmallBytes, MADV_HUGEPAGE);
    mappings.push_back({static_cast<char*>(start), whole, 0});
  }
  Mapping& last = mappings.back();
  last.used += size;
  return last.start + last.used - size;
}

void end_launch_shadow(u32 latest_time) {
  const bool starts_afresh = latest_time >= kLatestStart;
  for (; mappings.size() > !starts_afresh; mappings.pop_back())
    munmap(mappings.back().start, mappings.back().size);
  if (!mappings.empty()) mappings[0].used = 0;
  start_time = starts_afresh ? 1 : latest_time + 1;
}
