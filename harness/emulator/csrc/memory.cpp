// Checks the bounds and the alignment of each access.
#include <algorithm>
#include <bit>
#include <cstring>
#include <vector>

#include "races.h"

namespace {

// A sampled block has little time, and a write may touch a new page.
constexpr s64 kSampledWriteSteps = 200;

std::vector<Region> regions;
Region nowhere;

Region* find_region(u64 address) {
  const auto after = std::upper_bound(regions.begin(), regions.end(), address,
                                      [](u64 value, const Region& each) { return value < each.start; });
  return after == regions.begin() ? &nowhere : &after[-1];
}

bool holds(u64 region_size, u64 offset, u32 size) {
  return offset < region_size && offset + size <= region_size;
}

inline __attribute__((always_inline)) Place locate(u64 address, u32 size, u32 alignment, u32 how, u32 kind) {
  kh_steps_left -= launch->access_steps;
  u32 space = how & 3;
  if (space == KH_GENERIC) {
    // Rounded, so that an address just before a window still counts as being in it.
    const u64 window = (address + (1ul << 31)) >> 32 << 32;
    space = window == KH_SHARED_WINDOW ? KH_SHARED : window == KH_LOCAL_WINDOW ? KH_LOCAL : KH_GLOBAL;
  }
  Place place;
  u64 limit;
  if (space == KH_GLOBAL) {
    Region*& region = core->last_regions[(how >> 8) % kCachedSites];
    if (address - region->start >= region->size) region = find_region(address);
    place = {reinterpret_cast<char*>(address & ~KH_DEVICE_BIT), region, address - region->start};
    // An atomic on a half or a byte may be compiled to a loop that swaps the whole word around it.
    limit = how & KH_LISTENS && size == 4 ? (region->size + 3) & ~3ul : region->size;
  } else {
    const u32 offset = u32(address) - KH_FIRST_BYTE;
    address = u32(address);
    limit = space == KH_SHARED ? core->shared.size : launch->local_bytes;
    place = space == KH_SHARED
                ? Place{core->shared_bytes.data() + offset, &core->shared, offset}
                : Place{core->local_bytes.data() + self().number * limit + offset, nullptr, offset};
  }
  if (!holds(limit, place.offset, size) || address & (alignment - 1)) [[unlikely]] {
    report(holds(limit, place.offset, size) ? KH_MISALIGNED : kind,
           {.site = how >> 8, .size = size, .space = space, .address = address});
  }
  // Code from before independent thread scheduling relies on this, and it works on every GPU.
  if (how & KH_VOLATILE && space == KH_SHARED && launch->waits) [[unlikely]] {
    kh_wait_in_lockstep(how >> 8);
  }
  return place;
}

}  // namespace

void begin_launch_memory() {
  regions.clear();
  const u32 shift = std::countr_zero(launch->smallest_write);
  for (u32 number = 0; number < launch->range_count; ++number) {
    regions.push_back({launch->ranges[number].start, launch->ranges[number].size, false, shift});
  }
}

void begin_core_memory() {
  std::fill_n(core->last_regions, kCachedSites, &nowhere);
  begin_shared_memory(core->shared, launch->shared_bytes);
  core->shared_bytes.resize(launch->shared_bytes);
  core->local_bytes.assign(u64(launch->local_bytes) * core->thread_count, 0);
}

void begin_block_memory() { std::ranges::fill(core->shared_bytes, launch->poison); }

void end_core_memory() { end_shared_memory(core->shared); }

const void* kh_read(u64 address, u32 size, u32 how) {
  const Place place = locate(address, size, size, how, KH_OUTSIDE_READ);
  if (place.region && (place.region->writes || launch->listens) && !launch->is_sampled) {
    note_read(place, size, how);
  }
  return place.bytes;
}

void kh_write(u64 address, const void* value, u32 size, u32 how) {
  const Place place = locate(address, size, size, how, KH_OUTSIDE_WRITE);
  if (launch->is_sampled) {
    kh_steps_left -= kSampledWriteSteps * (place.region && !place.region->is_shared);
  } else if (place.region) {
    note_write(place, static_cast<const char*>(value), size, how);
  }
  with_size(size, [&](auto known) { memcpy(place.bytes, value, known); });
}

void* kh_atomic(u64 address, u32 size, u32 how) {
  const Place place = locate(address, size, size, how, KH_OUTSIDE_WRITE);
  if (place.region && !launch->is_sampled) note_atomic(place, size, how);
  return place.bytes;
}

// A copy lands as late as it may, so that a missing wait shows.
void kh_copy_async(u64 to, u64 from, u32 size, u32 read_size, u32 site) {
  AsyncCopy copy{to, size, site, self().copy_groups, {}};
  if ((read_size = std::min(read_size, size))) {
    memcpy(copy.bytes, locate(from, read_size, size, site << 8 | KH_GLOBAL, KH_OUTSIDE_READ).bytes,
           read_size);
  }
  self().copies.push_back(copy);
}

void kh_commit_copies() { ++self().copy_groups; }

void kh_wait_for_copies(u32 groups_left) {
  auto& copies = self().copies;
  for (; !copies.empty() && self().copy_groups - copies.front().group > groups_left; copies.pop_front()) {
    kh_write(copies.front().to, copies.front().bytes, copies.front().size,
             copies.front().site << 8 | KH_SHARED);
  }
}
