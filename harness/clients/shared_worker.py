"""Hands one worker from each variant of a solution to the next. Imports no torch."""

import contextlib
import math
from collections.abc import Iterator

from harness.clients.runtime import Runtime
from harness.clients.spare import SpareWorkers, Suitability
from harness.clients.worker import WorkerClient, WorkerError
from harness.process.leases import DeviceLease
from harness.spec.job import Job, Progress
from harness.targets.base import Target
from harness.worker.protocol import ClearJitCache, Reset


class SharedWorker:
    """It keeps a worker only if the solution has passed there, and otherwise takes a spare one."""

    def __init__(self, runtime: Runtime, spares: SpareWorkers) -> None:
        self._runtime, self._spares = runtime, spares
        self._kept: tuple[WorkerClient, Suitability] | None = None
        # Whether the last worker that it lent had run another solution.
        self.was_reused = False

    @contextlib.contextmanager
    def lend(
        self, job: Job, target: Target, lease: DeviceLease, progress: Progress
    ) -> Iterator[WorkerClient]:
        start = self._runtime.start_request(job.problem, job.solution, job.policy, target)
        wanted = Suitability.of(start, job.policy)
        if worker := self._take_kept(wanted, lease):
            # A check may have shortened them.
            worker.timeout, worker.call_timeout = job.policy.timeout, math.inf
            self._runtime.assign(worker, job.problem, job.solution, job.policy, start, progress)
        self.was_reused = bool(worker)
        worker = worker or self._spares.take(job.problem, job.solution, job.policy, target, lease, progress)
        with contextlib.ExitStack() as closing:
            closing.callback(worker.close)
            yield worker
            # A profiler slows it for good. A library can't be unloaded, so the next would miss the cache.
            if target.has_times and not (job.policy.traces_kernels or worker.builds.record.count):
                with contextlib.suppress(WorkerError):
                    worker.post(ClearJitCache())
                    worker.ask(Reset())
                    lease.watch_spare(worker)
                    self._kept = worker, wanted
                    closing.pop_all()

    def _take_kept(self, wanted: Suitability, lease: DeviceLease) -> WorkerClient | None:
        if self._kept:
            worker, suitability = self._kept
            lease.watch(worker)
            if suitability == wanted and worker.answers():
                self._kept = None
                return worker
        self.close()
        return None

    def close(self) -> None:
        if self._kept:
            self._kept[0].close()
        self._kept = None
