# kernelbench.com's rules. docs/sets.md lists the differences.
comparison: allclose
trials: 3
checks: [cases]
score: geomean_peak_fraction
timing:
  mode: eval
  cases: all
probes: none
