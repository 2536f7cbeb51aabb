# KernelBench's rules, for comparing with published figures. docs/kernelbench.md lists the differences.
comparison: allclose
trials: 5
checks: []
timing:
  mode: train
  max_rounds: 100
probes: none
