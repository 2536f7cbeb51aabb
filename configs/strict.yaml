# The default policy. docs/policies.md explains every key.
precision: fp32
timeout: 120
comparison: scaled
trials: 3
checks: [memory, state, modes, replay, variations, parameters, cases, stability, audit]
require_custom_kernel: false
build:
  path: auto
  timeout: 900
timing:
  enabled: true
  mode: train
  warmup_seconds: 0.1
  budget_seconds: 0.8
  min_rounds: 10
  max_rounds: 1000
  target_width: 0.01
limits:
  memory_fraction: 0.5
  processes: 128
probes: warn
check_accesses: false
