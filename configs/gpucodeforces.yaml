# GPUCodeForces' rules. docs/sets.md lists the differences.
comparison: allclose
trials: 1
checks: [cases]
score: mean_speedup
timing:
  mode: eval
  cases: all
probes: none
