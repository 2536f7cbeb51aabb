"""A scheduler with every core and GPU of this machine or of a cluster, for many jobs at once."""

import dataclasses
import importlib.util
import itertools
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING

from harness.errors import UsageError
from harness.results.paths import error_result
from harness.results.schema import EvaluationError, Result
from harness.scheduling.local_pool import MAX_JUDGES_PER_GPU, LocalPool
from harness.scheduling.scheduler import Pool, Scheduler
from harness.spec.job import Job, Progress, new_seed, no_progress

if TYPE_CHECKING:
    from harness.scheduling.cluster import Cluster


class BatchScheduler(Scheduler):
    """No process starts until there is a job. Any number of threads may call `evaluate_batch`."""

    def __init__(
        self,
        device: str,
        ray: str | None = None,
        progress: Progress = no_progress,
        judges_per_gpu: int = MAX_JUDGES_PER_GPU,
    ) -> None:
        super().__init__(build_ahead=True)
        self._device, self._progress = device, progress
        self._discovering = threading.Lock()
        self._local: LocalPool | None = None
        self._has_added_local = False
        self._cluster: Cluster | None = None
        if ray and not importlib.util.find_spec("ray"):
            raise UsageError("A cluster needs Ray. Install this project's [ray] extra.")
        if ray:
            from harness.scheduling import cluster

            self._cluster = cluster.Cluster(ray, device, progress)
        else:
            self._local = LocalPool(device, judges_per_gpu)

    def evaluate_batch(
        self, tasks: Iterator[tuple[Job, Callable[[Result], None]]], progress: Progress = no_progress
    ) -> None:
        """Evaluate each job, and pass its result to its function. `progress` is told of the jobs' stages.

        The jobs get one seed, so that those of a problem can share the reference's work.
        """
        seed = new_seed()

        def seeded(job: Job) -> Job:
            options = (
                job.options if job.options.seed is not None else dataclasses.replace(job.options, seed=seed)
            )
            return dataclasses.replace(job, options=options, shares_seed=True)

        # A job that comes alone has nobody to share with.
        first = list(itertools.islice(tasks, MAX_JUDGES_PER_GPU))
        jobs = ((seeded(job) if first[1:] else job, done) for job, done in itertools.chain(first, tasks))
        # The judges get ready for these while they are built.
        first_jobs = [job for job, _ in first]
        self.evaluate_all(
            jobs, lambda judge_count: self._discover(judge_count, first_jobs, progress), progress
        )

    def evaluate_one(self, job: Job, progress: Progress = no_progress) -> Result:
        """Evaluate a job beside those of other threads."""
        results: list[Result] = []
        try:
            self.evaluate_batch(iter([(job, results.append)]), progress)
        except EvaluationError as error:
            return error_result(error, job.problem, job.solution, job.policy)
        return results[0]

    def _discover(self, judge_count: int, first_jobs: list[Job], progress: Progress) -> list[Pool]:
        with self._discovering:
            if self._cluster:
                return self._cluster.discover(judge_count)
            assert self._local
            if not self._has_added_local:
                self._local.warm_up(
                    self._progress if progress is no_progress else progress, first_jobs=first_jobs
                )
                self.add_pool(self._local)
                self._has_added_local = True
            return []

    def close(self) -> None:
        super().close()
        if source := self._local or self._cluster:
            source.close()
