"""Estimates how much of a GPU's memory a job will take, before it starts."""

import contextlib
import math
import threading
from collections.abc import Iterable

from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient, WorkerError
from harness.errors import UsageError
from harness.results.schema import EvaluationError
from harness.spec.job import Job, no_progress
from harness.spec.policy import Policy
from harness.worker.protocol import MeasureFootprint, PrepareFootprints

# How many copies of each the judge, both workers and the float64 reference hold between them.
_INPUT_COPIES, _WEIGHT_COPIES, _LARGEST_TENSOR_COPIES = 8, 6, 12
# The CUDA contexts and library workspaces of a judge and its four workers.
_CONTEXT_BYTES = 3 << 30
# The timeout is short, because other jobs wait for the answer.
_POLICY = Policy(timeout=30)


class MemoryEstimator:
    """Runs references on meta tensors. One worker serves every problem, since starting it takes seconds."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._worker: WorkerClient | None = None
        self._known: dict[str, float] = {}
        self._lock = threading.Lock()

    def bytes_for(self, job: Job) -> float:
        """Return the estimate, or infinity if there can be none."""
        key = repr((job.problem.hash, job.options.case, job.options.constants, job.policy.checks))
        if key not in self._known:
            with self._lock:
                self._known[key] = self._known.get(key) or self._of_largest_case(job)
        return _CONTEXT_BYTES + self._known[key] * (2 if job.checks_gradients else 1)

    def warm_up(self, first_jobs: Iterable[Job]) -> None:
        """Start the worker, and then these jobs' estimates, without waiting for those."""
        with self._lock, contextlib.suppress(EvaluationError):
            self._started_worker()
        for job in first_jobs:
            threading.Thread(target=self.bytes_for, args=(job,), daemon=True).start()

    def _started_worker(self) -> WorkerClient:
        if self._worker is None:
            self._worker = self._runtime.start_worker(None, None, _POLICY, None, no_progress)
            self._worker.post(PrepareFootprints())
        return self._worker

    def _of_largest_case(self, job: Job) -> float:
        try:
            worker, cases = self._started_worker(), [job.workloads[0], *job.further_cases]
            sizes = [worker.ask(MeasureFootprint(job.problem, case.constants)) for case in cases]
        except UsageError:
            return math.inf
        except EvaluationError as error:
            only_raised = isinstance(error, WorkerError) and not error.is_fatal
            if self._worker and not (only_raised and self._worker.is_idle):
                self._worker.close()
                self._worker = None
            return math.inf
        return max(
            size.inputs * _INPUT_COPIES
            + size.weights * _WEIGHT_COPIES
            + size.largest * _LARGEST_TENSOR_COPIES
            for size in sizes
        )
