#include "races.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <span>

#include "ordering.h"
#include "shadow.h"

// The last write to an element, or a read of it.
struct Cell {
  u32 time, site : 24, core : 8;
  // kNobody if it can't race: several threads stored the same value, or the store changed nothing.
  u16 thread;
  // Whether blocks have stored different values in no set order, so that a read may get any of them.
  bool is_contested;
  // Whether a fence came before the write, as it does where a lock is given back.
  bool is_release;
};

namespace {

constexpr u16 kNobody = 0xffff;
constexpr u32 kNoRace = KH_FAULT_KINDS, kLargestFlag = 8;

Cell* allocate(u64 size, u32 shift) {
  auto* cells = static_cast<Cell*>(calloc((size >> shift) + 4, sizeof(Cell)));
  if (!cells) kh_stop(KH_UNSUPPORTED, 0);
  return cells;
}

// Another core may be first.
Cell* allocated(Cell*& cells, const Region& region) {
  if (cells) [[likely]] {
    return cells;
  }
  if (region.is_shared) return cells = allocate(region.size, region.shift);
  Cell *none = nullptr,
       *own = static_cast<Cell*>(take_shadow(((region.size >> region.shift) + 4) * sizeof(Cell)));
  if (!own) kh_stop(KH_UNSUPPORTED, 0);
  std::atomic_ref(cells).compare_exchange_strong(none, own);
  return cells;
}

Cell own_access(u32 how) { return {core->clock.now, how >> 8, core->number, u16(self().number)}; }

// Make shared memory's cells small enough that threads which write neighbouring bytes don't share one.
void split_cells(Region& region, u32 size) {
  const u32 shift = std::countr_zero(size), parts = 1 << (region.shift - shift);
  for (Cell** cells : {&region.writes, &region.reads}) {
    if (!*cells) continue;
    Cell* smaller = allocate(region.size + 4, shift);
    for (u64 number = 0; number <= region.size >> region.shift; ++number) {
      if ((*cells)[number].time) std::fill_n(smaller + number * parts, parts, (*cells)[number]);
    }
    free(*cells);
    *cells = smaller;
  }
  region.shift = shift;
}

std::span<Cell> cells_at(Cell* cells, const Place& place, u32 size) {
  const u32 shift = place.region->shift;
  return {cells + (place.offset >> shift), cells ? ((size - 1) >> shift) + 1 : 0};
}

bool is_empty(const Cell& cell) { return cell.time < launch_start; }

bool is_from_other_block(const Cell& cell) {
  return cell.time < core->clock.block_start || cell.core != core->number;
}

// Return the kind of race between the running thread and the cell's access.
inline u32 race_with(const Cell& cell) {
  if (is_empty(cell) || cell.thread == kNobody) return kNoRace;
  u32 kind = KH_BLOCK_RACE;
  if (!is_from_other_block(cell)) {
    if (cell.time < core->clock.block_sync || cell.thread == self().number) return kNoRace;
    kind = cell.thread / kWarp == self().warpid ? KH_WARP_RACE : KH_RACE;
    if (kind == KH_WARP_RACE && cell.time < core->clock.warp_sync[self().warpid]) return kNoRace;
  }
  return is_known(cell.time, cell.thread) ? kNoRace : kind;
}

void report_race(u32 kind, const Cell& cell, const Place& place, u32 how) {
  const bool is_other_block = is_from_other_block(cell) || kind == KH_CONTESTED_READ;
  report(kind, {.site = how >> 8,
                .other_site = cell.site,
                .space = u32(place.region->is_shared ? KH_SHARED : KH_GLOBAL),
                .other_thread = is_other_block ? kMaxThreads : cell.thread});
}

inline void check_read(const Cell& cell, const Place& place, u32 how) {
  const bool is_shared = place.region->is_shared;
  if (is_shared && is_from_other_block(cell)) [[unlikely]] {
    report(KH_UNSET_READ, {.site = how >> 8});
    self().has_raced = true;
  } else if (const u32 kind = race_with(cell); kind != kNoRace) [[unlikely]] {
    // Blocks that signal each other get the right answer here in any order, so the answer shows nothing.
    report_race(kind == KH_BLOCK_RACE && launch->listens ? KH_UNORDERED : kind, cell, place, how);
    self().raced_read = place.bytes;
    self().has_raced |= is_shared && kind == KH_RACE;
  } else if (cell.is_contested && !is_empty(cell)) [[unlikely]] {
    report_race(KH_CONTESTED_READ, cell, place, how);
  }
}

inline void check_write(const Cell& read, const Cell& last_write, const Place& place, u32 how) {
  const u32 kind = race_with(read);
  const bool is_other_block = kind == KH_BLOCK_RACE && !place.region->is_shared;
  if (launch->polls && !place.region->is_shared) {
    // Later writes are held against the first. Triton has every thread of a block read what one updates.
    if (is_other_block && is_empty(last_write)) report_race(KH_UNORDERED, read, place, how);
  } else if (is_other_block || kind == KH_RACE) [[unlikely]] {
    report_race(is_other_block ? KH_EARLY_BLOCK_WRITE : KH_EARLY_WRITE, read, place, how);
  }
}

// Warps run in turn, so the first reader since a barrier is the one that a later warp can overtake.
inline void keep_first_read(const Place& place, u32 size, u32 how) {
  Region& region = *place.region;
  for (Cell& cell : cells_at(allocated(region.reads, region), place, size)) {
    const bool is_open = is_from_other_block(cell) ? !region.is_shared : cell.time >= core->clock.block_sync;
    if (is_empty(cell) || !is_open) cell = own_access(how);
  }
}

}  // namespace

void note_read(const Place& place, u32 size, u32 how) {
  Region& region = *place.region;
  for (Cell& cell : cells_at(region.writes, place, size)) {
    if (how & KH_LISTENS) {
      // A flag is meant to be read while it is written.
      cell.thread = kNobody;
    } else {
      check_read(cell, place, how);
    }
  }
  if (how & (KH_LISTENS | KH_VOLATILE)) acquire(place.bytes);
  if (how & KH_LISTENS || !(size >> region.shift)) return;
  if (launch->polls && !region.is_shared) {
    std::ranges::fill(cells_at(allocated(region.reads, region), place, size), own_access(how));
  } else if ((region.is_shared || !launch->listens) && !(how & KH_VOLATILE)) {
    keep_first_read(place, size, how);
  }
}

void note_write(const Place& place, const char* value, u32 size, u32 how) {
  Region& region = *place.region;
  if (!(size >> region.shift)) split_cells(region, size);
  const bool is_release = size <= kLargestFlag && release(place.bytes, region.is_shared);
  // One thread after another gets `sum += x` right, and threads that really run together don't.
  const bool is_update = u64(self().raced_read - place.bytes) < size;
  const u32 step = 1 << region.shift;
  u32 done = 0;
  for (Cell& cell : cells_at(allocated(region.writes, region), place, size)) {
    if (region.is_shared ? is_from_other_block(cell) : is_empty(cell)) cell = {};
    const bool is_same =
        with_size(step, [&](auto known) { return !memcmp(place.bytes + done, value + done, known); });
    const u32 kind = is_same ? kNoRace : race_with(cell);
    if (kind != kNoRace) report_race(is_update ? KH_LOST_UPDATE : kind, cell, place, how);
    if (region.reads && !is_same) check_write(region.reads[&cell - region.writes], cell, place, how);
    const bool is_harmless = is_same && (cell.time || !region.is_shared);
    cell = {core->clock.now,
            how >> 8,
            core->number,
            u16(is_harmless ? kNobody : self().number),
            cell.is_contested || kind == KH_BLOCK_RACE,
            is_release};
    done += step;
  }
}

void note_atomic(const Place& place, u32 size, u32 how) {
  for (Cell& cell : cells_at(place.region->writes, place, size)) {
    if (cell.is_release) cell.thread = kNobody;
    check_read(cell, place, how);
  }
  if (!launch->listens && size >> place.region->shift) keep_first_read(place, size, how);
  self().raced_read = nullptr;
  if (how & KH_LISTENS) acquire(place.bytes);
  release(place.bytes, place.region->is_shared);
}

void end_shared_memory(Region& shared) {
  free(shared.writes);
  free(shared.reads);
}

void begin_shared_memory(Region& shared, u32 size) { shared = {0, size, true, 2, allocate(size, 2)}; }
