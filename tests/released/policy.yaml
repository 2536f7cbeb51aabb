timeout: 60
trials: 2.0
checks: [cases, modes]
build:
timing:
  warmup_seconds: 1e-2
  budget_seconds: 0.01
  min_rounds: "3"
  max_rounds: 1e1
limits: {memory_fraction: 1}
