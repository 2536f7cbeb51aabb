"""Keeps fresh workers ready for the next job, with their device contexts made. Imports no torch."""

import contextlib
import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from harness.clients.runtime import Runtime
from harness.clients.worker import WorkerClient
from harness.process.leases import DeviceLease
from harness.spec.job import Job, Progress
from harness.spec.policy import Limits, Policy
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.targets.base import Target
from harness.worker.protocol import Start

# A spare worker's context takes memory, so it is made only while this share of the device is free.
_FREE_SHARE = 0.5


class Suitability(NamedTuple):
    """What is fixed as a worker starts. It can serve only a job that needs the same."""

    start: Start
    limits: Limits
    timeout: float

    @classmethod
    def of(cls, start: Start, policy: Policy) -> Self:
        return cls(start, policy.limits, policy.timeout)


@dataclass
class _Role:
    """What was last asked of a reference's worker, or of a solution's, and the spare one for it."""

    start: Start
    policy: Policy
    is_repeated: bool = False
    spare: WorkerClient | None = None
    forked_at: float = 0

    def matches(self, start: Start, policy: Policy) -> bool:
        return Suitability.of(start, policy) == Suitability.of(self.start, self.policy)

    def close(self) -> None:
        if self.spare:
            self.spare.close()
        self.spare = None


class SpareWorkers:
    """A worker is contained before it makes a context, so it suits only a job with the same containment."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        # By whether the worker is a reference's.
        self._roles: dict[bool, _Role] = {}

    @property
    def workers(self) -> list[WorkerClient]:
        return [role.spare for role in self._roles.values() if role.spare]

    def take(
        self,
        problem: Problem,
        solution: Solution | None,
        policy: Policy,
        target: Target,
        lease: DeviceLease,
        progress: Progress,
    ) -> WorkerClient:
        """Return a worker that has run nothing, for a solution, or for the reference if that is None."""
        start, is_reference = self._runtime.start_request(problem, solution, policy, target), not solution
        last, worker = self._roles.get(is_reference), None
        is_repeated = bool(last and last.matches(start, policy))
        self._roles[is_reference] = _Role(start, policy, is_repeated)
        if last and last.spare:
            with contextlib.closing(last):
                lease.watch(last.spare)
                files = (
                    [*problem.files, *solution.files, *start.view.readable] if solution and start.view else []
                )
                # Its view is fixed as it is contained, and may miss a file that was replaced since.
                if is_repeated and _unchanged_since(files, last.forked_at) and last.spare.answers():
                    worker, last.spare = last.spare, None
        if not worker:
            lease.watch(worker := self._runtime.fork_worker(start, policy, is_reference))
        self._runtime.assign(worker, problem, solution, policy, start, progress)
        return worker

    @contextlib.contextmanager
    def lend(
        self, job: Job, target: Target, lease: DeviceLease, progress: Progress
    ) -> Iterator[WorkerClient]:
        """Give a job's solution a worker that has run nothing, and end it afterwards."""
        worker = self.take(job.problem, job.solution, job.policy, target, lease, progress)
        with contextlib.closing(worker):
            yield worker

    def expect(self, problem: Problem, solution: Solution, policy: Policy, target: Target) -> None:
        """Have `refill` start the workers for a first job, which is like this one."""
        for each in (solution, None):
            start = self._runtime.start_request(problem, each, policy, target)
            self._roles.setdefault(not each, _Role(start, policy, is_repeated=True))

    def refill(self, target: Target, lease: DeviceLease) -> None:
        """Start the next worker of each kind whose last two were alike."""
        has_room = target.free_memory_share() > _FREE_SHARE
        for is_reference, role in self._roles.items():
            if has_room and role.is_repeated and not role.spare:
                role.forked_at = time.time()
                role.spare = self._runtime.fork_worker(role.start, role.policy, is_reference)
        for spare in self.workers:
            lease.watch_spare(spare)

    def wait(self) -> None:
        """Wait until they are ready, so that they can disturb no timing."""
        for role in self._roles.values():
            if role.spare and not role.spare.is_idle and not role.spare.answers():
                role.close()

    def close(self) -> None:
        for role in self._roles.values():
            role.close()


def _unchanged_since(files: Iterable[Path], moment: float) -> bool:
    existing = (path for path in files if path.is_absolute() and os.path.exists(path))
    return all(os.stat(path).st_ctime < moment for path in existing)
