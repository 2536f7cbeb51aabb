// Runs a launch, by sharing its blocks among the host's cores.
#include <algorithm>
#include <atomic>
#include <climits>
#include <memory>
#include <thread>

#include "executor.h"
#include "ordering.h"
#include "shadow.h"

namespace {

// Neighbouring blocks write neighbouring memory, so a core takes several at once.
constexpr u64 kTurnsPerCore = 16;
// With this share of its blocks done, a launch that is sure to run out of steps is ended.
constexpr u64 kTrialShare = 32, kFewestTrialBlocks = 4;

std::unique_ptr<Core> cores[kMaxCores];
// The next position to hand out, and the earliest at which a fault has ended a block.
std::atomic<u64> next_position, last_position;

void begin_core(u32 number) {
  if (!cores[number]) cores[number] = std::make_unique<Core>();
  core = cores[number].get();
  core->number = number;
  core->clock = {.now = launch_start};
  core->position = core->steps = 0;
  const auto [width, height, depth] = launch->block;
  core->thread_count = width * height * depth;
  for (u32 number = 0; number < core->thread_count; ++number) {
    Thread& thread = core->threads[number];
    static_cast<Ids&>(thread) = {.tid = {number % width, number / width % height, number / width / height},
                                 .ntid = {width, height, depth},
                                 .nctaid = {launch->grid[0], launch->grid[1], launch->grid[2]},
                                 .laneid = number % kWarp,
                                 .warpid = number / kWarp,
                                 .dynamic_smem_size = launch->dynamic_bytes};
    thread.number = number;
  }
  kh_steps_left = kStepsPerTick;
  begin_core_memory();
}

void stop_at(u64 position) {
  for (u64 last = last_position; position < last && !last_position.compare_exchange_weak(last, position););
}

// Blocks that come before a faulty one still run, so the fault that is reported doesn't depend on timing.
void run_grid() {
  const auto [width, height, depth] = launch->grid;
  const u64 count = u64(width) * height * depth, turn = count / (launch->cores * kTurnsPerCore) + 1;
  const u64 trial_blocks = std::max(kFewestTrialBlocks, count / (launch->cores * kTrialShare));
  s64 cheapest = LONG_MAX;
  for (u64 first, done = 0; (first = next_position.fetch_add(turn)) < count;) {
    for (u64 position = first; position < std::min(count, first + turn); ++position) {
      if (position > last_position) return;
      core->position = position;
      // A block may poll for an earlier one's result, since GPUs start them in order.
      const u64 number = launch->is_reversed && !launch->polls ? count - 1 - position : position;
      const s64 before = core->steps - kh_steps_left;
      if (!try_block(number % width, number / width % height, number / width / height)) {
        return stop_at(position);
      }
      cheapest = std::min(cheapest, core->steps - kh_steps_left - before);
      if (++done == trial_blocks && f64(cheapest) * (count - position - 1) > 2.0 * launch->steps_left) {
        launch->faults[KH_TOO_LONG].found = true;
        return stop_at(0);
      }
    }
  }
}

void run_corners() {
  const auto [width, height, depth] = launch->grid;
  const s64 steps = launch->steps_left;
  for (u32 corner : {0, 7, 1, 2, 4}) {
    const u32 x = corner & 1 ? width - 1 : 0, y = corner & 2 ? height - 1 : 0, z = corner & 4 ? depth - 1 : 0;
    if (corner && corner != 7 && !(x | y | z)) continue;
    launch->steps_left = steps;
    launch->is_reversed = corner != 0;
    if (!try_block(x, y, z) && !launch->faults[KH_TOO_LONG].found) return;
    launch->faults[KH_TOO_LONG].found = false;
  }
}

void run_core(u32 number) {
  begin_core(number);
  launch->is_sampled ? run_corners() : run_grid();
  pay_for_steps();
  end_core_memory();
}

}  // namespace

// No thread outlasts a launch, so the program may fork between two.
extern "C" void kh_launch(Launch* given) {
  launch = given;
  launch->cores = std::clamp(launch->cores, 1u, kMaxCores);
  next_position = 0;
  last_position = ULONG_MAX;
  launch_start = begin_launch_shadow();
  begin_launch_memory();
  begin_launch_ordering();
  std::vector<std::thread> helpers;
  for (u32 number = 1; number < launch->cores; ++number) helpers.emplace_back(run_core, number);
  run_core(0);
  for (std::thread& each : helpers) each.join();
  u32 latest_time = 0;
  for (u32 number = 0; number < launch->cores; ++number)
    latest_time = std::max(latest_time, cores[number]->clock.now);
  end_launch_shadow(latest_time);
}
