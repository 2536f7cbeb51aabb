# For reinforcement learning and search: strict, with a shorter limit for a call that hangs.
call_timeout:
  factor: 100
  floor: 20
autotune: winner
probes: none
