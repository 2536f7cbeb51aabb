# GPU MODE's rules. docs/sets.md lists the differences.
comparison: allclose
trials: 1
checks: [cases]
score: geomean_ms
timing:
  mode: eval
  cases: all
probes: none
