// Runs a block. Where threads wait for each other, each has a stack of its own.
//
// A warp runs as far as it can before the next one starts. That is the schedule in which a missing barrier
// does the most harm.
#include "executor.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <span>

#include "ordering.h"

KH_PER_CORE Ids* kh_ids;
KH_PER_CORE s64 kh_steps_left;
KH_PER_CORE Core* core;
Launch* launch;
u32 launch_start;

namespace {

// Unoptimised code keeps every register on the stack. Only the pages that are touched take memory.
constexpr u64 kStackBytes = (2 << 20) + 4096 + 64;

// The compiler requires this to be in another function than the one that saved the context.
[[noreturn, gnu::noinline]] void jump(Context context) { __builtin_longjmp(context, 1); }

void suspend(State state) {
  Thread& thread = self();
  thread.state = state;
  if (!__builtin_setjmp(thread.context)) jump(core->scheduler);
}

// Not inlined, since a stack may be used by another of the host's threads in the next launch.
[[gnu::noinline]] void thread_main() {
  launch->kernel(launch->parameters);
  kh_exit();
}

// makecontext is the portable way to get a stack, and is slow. So each stack keeps a place to restart from.
void mark_start() {
  if (!__builtin_setjmp(self().start)) jump(core->scheduler);
  thread_main();
}

[[gnu::noinline]] void make_stack(Thread& thread) {
  if (!core->stacks) {
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
    void* memory = mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE, kFlags, -1, 0);
    if (memory == MAP_FAILED) kh_stop(KH_UNSUPPORTED, 0);
    madvise(memory, kMaxThreads * kStackBytes, MADV_NOHUGEPAGE);
    core->stacks = static_cast<char*>(memory);
  }
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = core->stacks + thread.number * kStackBytes, .ss_size = kStackBytes};
  makecontext(&context, mark_start, 0);
  if (!__builtin_setjmp(core->scheduler)) setcontext(&context);
  thread.has_stack = true;
}

[[gnu::noinline]] void resume(Thread& thread) {
  kh_ids = &thread;
  if (__builtin_setjmp(core->scheduler)) return;
  if (launch->waits) jump(thread.context);
  launch->kernel(launch->parameters);
  thread.state = State::kExited;
}

std::span<Thread> block_threads() { return {core->threads, core->thread_count}; }

// A shuffle's one word isn't worth a call of memcpy.
void copy_words(const u32* from, u32 count, u32* to) {
  count == 1 ? void(*to = *from) : void(std::copy_n(from, count, to));
}

u32 in_order(u32 position, u32 count) { return launch->is_reversed ? count - 1 - position : position; }

struct Warp {
  Thread* lanes;
  u32 size;

  template <typename Test>
  u32 where(Test test) const {
    u32 mask = 0;
    for (u32 lane = 0; lane < size; ++lane) mask |= u32(test(lanes[lane])) << lane;
    return mask;
  }

  u32 in(State state) const {
    return where([&](const Thread& each) { return each.state == state; });
  }

  void release(u32 mask) const {
    for (u32 lane = 0; lane < size; ++lane) {
      if (!(mask >> lane & 1)) continue;
      Thread& thread = lanes[lane];
      if (thread.state == State::kExchanging) copy_words(thread.offered, thread.words, core->exchanged[lane]);
      thread.state = State::kReady;
      thread.result = mask;
    }
    pool_knowledge(lanes, size, mask);
    core->clock.warp_sync[lanes->warpid] = ++core->clock.now;
  }

  u32 beside(const Thread& one) const {
    return where([&](const Thread& each) {
      // Calls of __syncwarp match wherever they stand.
      const bool is_sync = one.state == State::kExchanging && !one.words && !each.words;
      return each.state == one.state && (each.site == one.site || is_sync);
    });
  }

  // This is by far the commonest case.
  bool are_all_together() const {
    return std::all_of(lanes, lanes + kWarp, [&](const Thread& each) {
      const bool waits =
          each.state == State::kInLockstep || (each.state == State::kExchanging && each.mask == kAllLanes);
      return waits && each.state == lanes->state && each.site == lanes->site;
    });
  }

  // Wake the lanes that have all whom they wait for. Failing that, wake those furthest behind.
  bool release_some() const {
    if (size == kWarp && are_all_together()) {
      release(kAllLanes);
      return true;
    }
    const u32 live = where([](const Thread& each) { return each.state != State::kExited; });
    bool has_released = false;
    Thread* earliest = nullptr;
    for (Thread* lane = lanes; lane < lanes + size; ++lane) {
      const u32 wanted = (lane->mask | 1u << lane->laneid) & live;
      if (lane->state == State::kExchanging && lane->mask && !(wanted & ~beside(*lane))) {
        release(wanted);
        has_released = true;
      }
      const bool may_go =
          lane->state == State::kInLockstep || (lane->state == State::kExchanging && !in(State::kYielded));
      if (may_go && (!earliest || lane->site < earliest->site)) earliest = lane;
    }
    if (has_released || !earliest) return has_released;
    kh_ids = earliest;
    if (earliest->state == State::kExchanging && earliest->mask)
      report(KH_ABSENT_LANE, {.site = earliest->site});
    release(beside(*earliest));
    return true;
  }

  void run() const {
    do {
      for (u32 position = 0; position < size; ++position) {
        Thread& thread = lanes[in_order(position, size)];
        if (thread.state == State::kReady) resume(thread);
      }
    } while (launch->waits && release_some());
  }
};

void release_barrier(u32 id) {
  Barrier& barrier = core->barriers[id];
  for (Thread& thread : block_threads()) {
    thread.has_raced = false;
    if (thread.state != State::kAtBarrier || thread.barrier != id) continue;
    thread.state = State::kReady;
    thread.result = barrier.arrived << 16 | barrier.true_count;
  }
  pool_knowledge(core->threads, core->thread_count, kAllLanes);
  barrier = {};
  core->clock.block_sync = ++core->clock.now;
}

// Every thread has exited or waits at a barrier. One that has exited counts as having come.
void meet_at_barrier(Thread& first) {
  kh_ids = &first;
  for (const Thread& other : block_threads()) {
    const bool waits = other.state == State::kAtBarrier;
    if (waits && (other.mask || other.barrier != first.barrier)) kh_stop(KH_UNSUPPORTED, other.site);
    if (waits && other.site == first.site) continue;
    // Returning early is harmless. Going on to read what the barrier guards is not.
    const bool went_past = !waits && other.has_raced;
    const bool splits_warp = waits && other.warpid == first.warpid;
    report(went_past || splits_warp ? KH_SKIPPED_BARRIER : KH_PARTIAL_BARRIER,
           {.site = first.site, .other_site = waits ? other.site : 0, .other_thread = other.number});
  }
  release_barrier(first.barrier);
}

[[gnu::noinline]] void run_block(const u32 (&block)[3]) {
  core->clock.block_start = core->clock.block_sync = ++core->clock.now;
  begin_block_memory();
  std::fill_n(core->barriers, kBarriers, Barrier{});
  for (Thread& thread : block_threads()) {
    memcpy(thread.ctaid, block, sizeof block);
    thread.state = State::kReady;
    thread.knowledge = {};
    thread.has_raced = false;
    thread.raced_read = nullptr;
    if (!launch->waits) continue;
    kh_ids = &thread;
    if (!thread.has_stack) make_stack(thread);
    thread.copies.clear();
    memcpy(thread.context, thread.start, sizeof(Context));
  }
  const u32 count = core->thread_count, warps = (count + kWarp - 1) / kWarp;
  while (true) {
    for (u32 position = 0; position < warps; ++position) {
      const u32 first = in_order(position, warps) * kWarp;
      Warp{core->threads + first, std::min(kWarp, count - first)}.run();
    }
    if (!launch->waits) return;
    Thread* waiting = nullptr;
    bool can_go_on = false;
    for (Thread& thread : block_threads()) {
      if (thread.state == State::kYielded) thread.state = State::kReady;
      can_go_on |= thread.state == State::kReady;
      if (thread.state == State::kAtBarrier && !waiting) waiting = &thread;
    }
    if (can_go_on) continue;
    if (!waiting) return;
    meet_at_barrier(*waiting);
  }
}

}  // namespace

bool try_block(u32 x, u32 y, u32 z) {
  if (__builtin_setjmp(core->block_end)) return false;
  run_block({x, y, z});
  return true;
}

void report(u32 kind, Fault fault) {
  static std::mutex mutex;
  Fault& kept = launch->faults[kind];
  const auto is_first = [&] { return !kept.found || core->position < kept.position; };
  if (is_first()) {
    const std::lock_guard lock(mutex);
    fault.found = true;
    fault.position = core->position;
    memcpy(fault.thread, kh_ids->tid, sizeof fault.thread);
    memcpy(fault.block, kh_ids->ctaid, sizeof fault.block);
    if (is_first()) kept = fault;
  }
  if (kind <= KH_TOO_LONG) jump(core->block_end);
}

u32 exchange(u32 mask, const u32* offered, u32 words, u32 site) {
  Thread& thread = self();
  thread.mask = mask;
  thread.site = site;
  thread.words = words;
  copy_words(offered, words, thread.offered);
  kh_steps_left -= 30;
  suspend(State::kExchanging);
  return thread.result;
}

void kh_wait_in_lockstep(u32 site) {
  self().site = site;
  suspend(State::kInLockstep);
}

bool pay_for_steps() {
  const s64 taken = kStepsPerTick - kh_steps_left;
  kh_steps_left = kStepsPerTick;
  core->steps += taken;
  return (std::atomic_ref(launch->steps_left) -= taken) >= 0;
}

void kh_tick() {
  if (!pay_for_steps()) kh_stop(KH_TOO_LONG, 0);
  if (launch->polls && launch->waits) suspend(State::kYielded);
}

void kh_stop(u32 kind, u32 site) {
  report(kind, {.site = site});
  __builtin_unreachable();
}

void kh_exit() {
  self().state = State::kExited;
  jump(core->scheduler);
}

u32 kh_barrier(u32 id, u32 count, u32 waits, u32 predicate, u32 site) {
  Thread& thread = self();
  Barrier& barrier = core->barriers[id %= kBarriers];
  thread.barrier = id;
  thread.site = site;
  thread.mask = count;
  barrier.true_count += predicate;
  kh_steps_left -= 20;
  if (waits) thread.state = State::kAtBarrier;
  if (++barrier.arrived == count) release_barrier(id);
  if (thread.state == State::kAtBarrier) suspend(State::kAtBarrier);
  return thread.result;
}
