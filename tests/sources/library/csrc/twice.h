// No fault changes the answer.
enum Fault { kNone, kPastTheEnd, kNoBarrier, kEarlyWrite, kEndless };

__device__ inline double peek(const double* x, int at) { return *(const volatile double*)(x + at); }
