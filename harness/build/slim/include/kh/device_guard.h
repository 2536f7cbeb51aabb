// Stands in for c10/core/DeviceGuard.h. A guard never moves, so its storage only has to be large enough.
#pragma once
#pragma GCC system_header

namespace c10 {

class DeviceGuard {
 public:
  ~DeviceGuard();
#include "pasted/DeviceGuard.h"
 private:
  int64_t opaque_[8];
};

}  // namespace c10
