"""Tells a refusal from a fault, and both from a probe that couldn't be made."""

import re

import torch

from harness.clients.worker import WorkerClient, WorkerError
from harness.probes.attempt import Outcome
from harness.results.codes import Code
from harness.results.schema import SOLUTION_FAILURES, EvaluationError
from harness.worker import arrangements
from harness.worker.protocol import Settle

_REASON_CHARS = 300
_HUGE_BLOCK = "exceeds triton maximum tensor numel"
# The files that a worker's stack shows while it compiles a kernel.
_COMPILING = re.compile(r"triton/compiler/|/_inductor/|emulator/(kernels|translate|ptx)\.py")


def outcome_of(error: Exception, worker: WorkerClient) -> Outcome:
    """`error` ended a probe of the solution that `worker` runs."""
    text = str(error)[:_REASON_CHARS]
    if isinstance(error, torch.OutOfMemoryError):
        return Outcome("skipped", "It doesn't fit in memory.")
    if not isinstance(error, EvaluationError):
        return Outcome("skipped", text)
    code = error.finding.code
    if code in (Code.OUT_OF_MEMORY, Code.RESOURCE_LIMIT):
        return Outcome("skipped", "It doesn't fit in memory.")
    if error.status not in SOLUTION_FAILURES:
        return Outcome("skipped", text)
    if _HUGE_BLOCK in str(error) or (code == Code.TIMEOUT and _COMPILING.search(worker.abort())):
        return Outcome("skipped", "Compiling the kernel for it would take too long.")
    if launch := worker.observations.hazards.get(Code.LAUNCH_FAILED):
        error = EvaluationError.of("runtime_error", launch)
    elif isinstance(error, WorkerError) and code == Code.EXCEPTION and arrangements.is_refusal(str(error)):
        try:
            if not (unchecked := worker.ask(Settle())):
                return Outcome("refused", text)
            error = EvaluationError("runtime_error", Code.LAUNCH_FAILED, f"A launch failed: {unchecked}.")
        except WorkerError as later:
            error = later
    return Outcome("wrong", str(error), error)
