// What a thread knows of is a graph of fences. A vector of clocks would need a slot for every block, and
// copying that at each atomic would be quadratic.
#include "ordering.h"

#include <map>
#include <unordered_map>
#include <vector>

namespace {

constexpr s64 kStepsPerNode = 20;

// The clocks at a fence, which say what came before it.
struct Fence {
  u32 block_start, block_sync, warp_sync, time, thread;

  bool follows(u32 access, u32 by) const {
    return access < (by == thread ? time : by / kWarp == thread / kWarp ? warp_sync : block_sync);
  }
};

// Its own fence, unless that has no time, and all that two earlier nodes hold. Node 0 is empty.
struct Node {
  u32 older, newer;
  Fence fence;
  u32 last_search;
};

struct Flag {
  u32 to_device, to_block, block_start;
};

std::vector<Node> nodes;
std::unordered_map<const void*, Flag> flags;

// A walk from one node that goes only as far as it must, and on from there for the next question.
struct {
  u32 root, number;
  std::vector<u32> pending;
  std::multimap<u32, Fence> by_block;
} search;

u32 add(Node node) {
  kh_steps_left -= kStepsPerNode;
  nodes.push_back(node);
  return nodes.size() - 1;
}

u32 joined(u32 older, u32 newer) {
  return !older || older == newer ? newer : !newer ? older : add({older, newer});
}

bool has_found(u32 time, u32 thread) {
  auto each = search.by_block.upper_bound(time);
  if (each == search.by_block.begin()) return false;
  const auto [first, last] = search.by_block.equal_range((--each)->first);
  for (each = first; each != last; ++each) {
    if (each->second.follows(time, thread)) return true;
  }
  return false;
}

}  // namespace

void begin_launch_ordering() {
  nodes.assign(1, {});
  flags.clear();
  search = {};
}

void kh_fence(u32 is_device_wide) {
  if (!launch->listens || launch->is_sampled) return;
  Thread& thread = self();
  Clock& clock = core->clock;
  const u32 warp_sync = std::max(clock.block_sync, clock.warp_sync[thread.warpid]);
  const Fence fence{clock.block_start, clock.block_sync, warp_sync, ++clock.now, thread.number};
  thread.knowledge.for_block = add({0, thread.knowledge.acquired, fence});
  if (is_device_wide) thread.knowledge.for_device = thread.knowledge.for_block;
}

void pool_knowledge(Thread* threads, u32 count, u32 lanes) {
  if (nodes.size() == 1) return;
  for (u32 Knowledge::* part : {&Knowledge::acquired, &Knowledge::for_block, &Knowledge::for_device}) {
    u32 all = 0, last = 0;
    for (u32 number = 0; number < count; ++number) {
      const u32 own = threads[number].knowledge.*part;
      if (lanes >> number % kWarp & 1 && own != last) all = joined(all, last = own);
    }
    for (u32 number = 0; number < count; ++number) {
      if (lanes >> number % kWarp & 1) threads[number].knowledge.*part = all;
    }
  }
}

bool release(const void* address, bool is_shared) {
  const Knowledge& own = self().knowledge;
  if (!own.for_block) return false;
  Flag& flag = flags[address];
  if (flag.block_start != core->clock.block_start) flag = {flag.to_device, 0, core->clock.block_start};
  if (!is_shared) flag.to_device = joined(flag.to_device, own.for_device);
  if (is_shared || own.for_block != own.for_device) flag.to_block = joined(flag.to_block, own.for_block);
  return true;
}

// No fence is asked of the reader. NVIDIA's own examples make none.
void acquire(const void* address) {
  const auto found = flags.find(address);
  if (found == flags.end()) return;
  const Flag& flag = found->second;
  u32& acquired = self().knowledge.acquired;
  if (flag.block_start == core->clock.block_start) acquired = joined(acquired, flag.to_block);
  acquired = joined(acquired, flag.to_device);
}

bool is_known(u32 time, u32 thread) {
  const u32 root = self().knowledge.acquired;
  if (!root) return false;
  if (root != search.root) search = {root, search.number + 1, {root}};
  if (has_found(time, thread)) return true;
  while (!search.pending.empty()) {
    Node& node = nodes[search.pending.back()];
    search.pending.pop_back();
    if (node.last_search == search.number) continue;
    node.last_search = search.number;
    kh_steps_left -= kStepsPerNode;
    search.pending.insert(search.pending.end(), {node.older, node.newer});
    if (!node.fence.time) continue;
    search.by_block.emplace(node.fence.block_start, node.fence);
    if (node.fence.block_start <= time && node.fence.follows(time, thread)) return true;
  }
  return false;
}
