# SOL-ExecBench's rules. docs/sets.md lists the differences.
comparison: allclose
trials: 10
checks: [cases]
score: geomean_speedup
timing:
  mode: eval
  cases: all
probes: none
