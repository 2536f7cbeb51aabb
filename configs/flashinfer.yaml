# FlashInfer-Bench's rules. docs/sets.md lists the differences.
comparison: allclose
trials: 3
checks: [cases]
score: mean_speedup
timing:
  mode: eval
  cases: all
probes: none
