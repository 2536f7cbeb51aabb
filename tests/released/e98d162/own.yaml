# Written in YAML 1.1, with the keys that e98d162 added.
timeout: 1:30
trials: "2"
checks: [cases]
require_custom_kernel: no
environment: [MODE=fast]
call_timeout: {floor: 3e1}
score: geomean_ms
timing: {enabled: yes, cases: all, warmup_seconds: 1e-2, budget_seconds: .01, min_rounds: 03, max_rounds: 010}
