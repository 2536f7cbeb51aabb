// Remembers who last used each element of memory, and reports an access that nothing orders after that.
#pragma once

#include "executor.h"

struct Place {
  char* bytes;
  // Null for a thread's local memory.
  Region* region;
  u64 offset;
};

void begin_shared_memory(Region& shared, u32 size);
void note_read(const Place& place, u32 size, u32 how);
void note_write(const Place& place, const char* value, u32 size, u32 how);
void note_atomic(const Place& place, u32 size, u32 how);
void forget_accesses(Region& region);
