// The state of the launch that is running. Each of the host's cores runs one block after another.
#pragma once

#include <deque>
#include <vector>

#include "kernel.h"

constexpr u32 kWarp = 32, kMaxThreads = 1024, kAllLanes = ~0u;
constexpr s64 kStepsPerTick = 1 << 14;
// The most that one lane hands to the others at once.
constexpr u32 kExchangedWords = 24;

// native.py has the same three structures.
struct Range {
  u64 start, size;
};

struct Fault {
  u32 found, site, other_site, size, space;
  u32 thread[3], block[3];
  // The other thread's number in this block, or kMaxThreads for one of another block.
  u32 other_thread;
  u64 address;
  // The block's place in the order of running. The earliest fault of a kind is kept.
  u64 position;
};

struct Launch {
  void (*kernel)(const char*);
  const char* parameters;
  const Range* ranges;
  s64 steps_left;
  u32 range_count, grid[3], block[3], shared_bytes, dynamic_bytes, local_bytes;
  // Whether threads wait for each other, whether they read each other's flags, and whether they may wait
  // for one.
  u32 waits, listens, polls;
  // How many cores share the blocks, and the size of the kernel's smallest write that may be global.
  u32 cores, smallest_write;
  // The steps that checking an access counts as.
  u32 access_steps;
  // Whether threads and blocks run in reverse order.
  u32 is_reversed;
  // Whether only the blocks at the grid's corners run, each for `steps_left`.
  u32 is_sampled;
  // The byte that shared memory starts as.
  u32 poison;
  Fault faults[KH_FAULT_KINDS];
};

enum class State { kReady, kYielded, kExchanging, kInLockstep, kAtBarrier, kExited };

struct AsyncCopy {
  u64 to;
  u32 size, site, group;
  char bytes[16];
};

// Nodes of ordering.cpp's graph.
struct Knowledge {
  // What a thread has learnt from flags, and what it would pass on to its block or to all by setting one.
  u32 acquired, for_block, for_device;
};

// For __builtin_setjmp, which is several times as fast as the C library's.
using Context = void* [5];

struct Thread : Ids {
  u32 number;
  State state;
  // Where it waits, and for which lanes or barrier. `result` is what it is woken with.
  u32 site, mask, barrier, words, result;
  u32 offered[kExchangedWords];
  Knowledge knowledge;
  // Whether it has read shared memory too early since its last barrier, and where it last read in a race.
  bool has_raced;
  const char* raced_read;
  u32 copy_groups;
  std::deque<AsyncCopy> copies;
  // Where it goes on, and where its stack starts a kernel afresh.
  Context context, start;
  bool has_stack;
};

// Counts synchronisations. A write is ordered before whatever happens after a later reading of this.
struct Clock {
  u32 now, block_start, block_sync, warp_sync[kMaxThreads / kWarp];
};

struct Cell;

// A tensor, or a block's shared memory.
struct Region {
  u64 start, size;
  bool is_shared;
  // A cell stands for 2^shift bytes, and no write is smaller.
  u32 shift;
  // Both are allocated at first use.
  Cell *writes, *reads;
};

struct Barrier {
  u32 arrived, true_count;
};

constexpr u32 kBarriers = 16, kCachedSites = 256, kMaxCores = 256;

// What one of the host's cores needs to run a block.
struct Core {
  u32 number;
  u64 position;
  s64 steps;
  Clock clock;
  Context scheduler, block_end;
  Barrier barriers[kBarriers];
  // What each lane of the running warp offered in its last exchange.
  u32 exchanged[kWarp][kExchangedWords];
  Region* last_regions[kCachedSites];
  Region shared;
  std::vector<char> shared_bytes, local_bytes;
  char* stacks;
  u32 thread_count;
  Thread threads[kMaxThreads];
};

extern Launch* launch;
// The clock's time as the launch began.
extern u32 launch_start;
extern KH_PER_CORE Core* core;

inline Thread& self() { return *static_cast<Thread*>(kh_ids); }

// Record the first fault of a kind. One that ends the launch doesn't return.
void report(u32 kind, Fault fault);
// Wait for the lanes in `mask`, and return those that came.
u32 exchange(u32 mask, const u32* offered, u32 words, u32 site);

// Take this core's latest steps from the launch's. Return false if those have run out.
bool pay_for_steps();
// Run a block on this core. Return false if a fault ended it.
bool try_block(u32 x, u32 y, u32 z);

void begin_launch_memory();
void begin_core_memory();
void begin_block_memory();
void end_core_memory();
