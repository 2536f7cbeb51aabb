// Memory for the cells that remember accesses to tensors. It is used again by each launch without being
// cleared, since the clock never goes back and older cells count as empty.
#pragma once

#include "kernel.h"

// Returns the time before which a cell is from an earlier launch.
u32 begin_launch_shadow();
// Any core may call this. It returns null if there is no room.
void* take_shadow(u64 size);
void end_launch_shadow(u32 latest_time);
