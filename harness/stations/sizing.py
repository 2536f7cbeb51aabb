"""How much of a GPU's memory a judgement will take, told before it starts."""

import contextlib
import math
import threading

from harness.policy import Policy
from harness.result import Stop
from harness.stations.job import Job
from harness.userfile import UsageError
from harness.worker.handle import Fault, Worker
from harness.workshop import Workshop

# How many of each the judge, both sides and the float64 reference hold between them.
_COPIES = {"inputs": 8, "weights": 6, "largest": 12}
# The CUDA contexts and library workspaces of a judge and its two workers.
_CONTEXT_BYTES = 2 << 30
# Other judgements wait for the answer.
_POLICY = Policy(timeout=30)


class Sizer:
    """One worker, which sees no solution and no GPU, serves every problem: its first answer takes seconds."""

    def __init__(self, workshop: Workshop) -> None:
        self._workshop = workshop
        self._worker: Worker | None = None
        self._known: dict[str, float] = {}
        self._lock = threading.Lock()

    def bytes_for(self, job: Job) -> float:
        """Infinite where it can't be told."""
        key = repr((job.problem.hash, job.options.case, job.options.constants, job.policy.checks))
        if key not in self._known:
            with self._lock:
                self._known[key] = self._known.get(key) or self._of_largest_case(job)
        return _CONTEXT_BYTES + self._known[key] * (1 + (job.options.backward or job.problem.backward))

    def warm_up(self) -> None:
        with self._lock, contextlib.suppress(Stop):
            self._ready_worker()

    def _ready_worker(self) -> Worker:
        if self._worker is None:
            self._worker = self._workshop.start_worker(None, None, _POLICY, None, lambda _: None)
            self._worker.post("prepare_footprints")
        return self._worker

    def _of_largest_case(self, job: Job) -> float:
        problem, options = job.problem, job.options
        try:
            worker = self._ready_worker()
            cases = [options.timed_constants(problem), *options.further_cases(problem, job.policy).values()]
            sizes = [worker.ask("footprint", problem=problem, constants=case) for case in cases]
        except UsageError:
            return math.inf
        except Stop as stop:
            only_raised = isinstance(stop, Fault) and not stop.is_fatal
            if self._worker and not (only_raised and self._worker.is_idle):
                self._worker.close()
                self._worker = None
            return math.inf
        return max(sum(float(size[kind]) * copies for kind, copies in _COPIES.items()) for size in sizes)
