# For the edit-and-run loop: the main case, two inputs, a rough time. Not for publishing.
trials: 2
checks: [memory]
timing:
  warmup_seconds: 0.02
  budget_seconds: 0.2
  min_rounds: 6
  target_width: 0.05
probes: none
