// Stands in for ATen/Parallel.h.
#pragma once
#pragma GCC system_header

namespace kh {
void parallel_for(int64_t begin, int64_t end, int64_t grain, void (*call)(const void*, int64_t, int64_t),
                  const void* body);
}

#ifndef KH_GLUE
namespace at {

template <typename Body>
void parallel_for(int64_t begin, int64_t end, int64_t grain, const Body& body) {
#ifndef _OPENMP
  // The real one, too, has one thread unless the caller is compiled with -fopenmp.
  grain = end - begin;
#endif
  kh::parallel_for(
      begin, end, grain,
      [](const void* erased, int64_t from, int64_t to) { (*static_cast<const Body*>(erased))(from, to); },
      &body);
}

}  // namespace at
#endif
