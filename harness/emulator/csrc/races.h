// Remembers who last used each element of memory, and reports an access that nothing orders after that.
#pragma once

#include <type_traits>

#include "executor.h"

struct Place {
  char* bytes;
  // Null for a thread's local memory.
  Region* region;
  u64 offset;
};

// Calls `use` with the size as a constant, so that copies and comparisons are inlined.
template <typename Use>
auto with_size(u32 size, Use use) {
  switch (size) {
    case 2:
      return use(std::integral_constant<u32, 2>());
    case 4:
      return use(std::integral_constant<u32, 4>());
    case 16:
      return use(std::integral_constant<u32, 16>());
    default:
      return use(size);
  }
}

void begin_shared_memory(Region& shared, u32 size);
void note_read(const Place& place, u32 size, u32 how);
void note_write(const Place& place, const char* value, u32 size, u32 how);
void note_atomic(const Place& place, u32 size, u32 how);
void end_shared_memory(Region& shared);
