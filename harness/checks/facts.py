"""What is found out about a reference once, and kept in the cache: its work, and its audit."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch

from harness.checks import audit
from harness.checks.bench import Bench, Instance
from harness.result import Finding
from harness.storage import remembered
from harness.userfile import digest
from harness.worker.construction import Slot

# A verdict audits this many inputs and parameters one by one; the `audit` command does all.
_AUDITED_TENSORS = 12


def study(bench: Bench, instance: Instance, slots: Sequence[Slot], device_name: str) -> int | None:
    """Adds the audit's findings to the result, and gives the reference's floating-point operations."""
    policy = bench.policy
    key = (
        digest(Path(audit.__file__).read_text()),
        bench.problem.hash,
        instance.constants,
        policy.precision,
        policy.timing.mode,
        device_name,
        torch.__version__,
    )

    def fact(name: str, compute: Callable[[], Any]) -> Any:
        # What a full device kept from being known may be known next time.
        return remembered((name, *key), compute, is_final=lambda: not bench.shadow_lacked_room)

    flops, bench.uses_cudnn = fact("work", lambda: audit.count_work(bench, instance))
    if "audit" in policy.checks:
        found = fact("audit", lambda: list(map(vars, audit.audit(bench, instance, slots, _AUDITED_TENSORS))))
        bench.result.findings += [Finding(**finding) for finding in found]
    return int(flops) if flops else None
