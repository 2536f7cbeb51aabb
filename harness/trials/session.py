"""The reference session: a problem's worker, and what is known about the problem, for many solutions."""

import contextlib
import time

import torch

from harness.clients.model import ModelClient
from harness.clients.runtime import Runtime
from harness.clients.spare import SpareWorkers
from harness.clients.worker import WorkerError
from harness.process.leases import DeviceLease, SharedDeviceLease
from harness.results import dependencies
from harness.results.storage import cached_on_disk
from harness.spec.imports import project_imports
from harness.spec.job import Progress, Workload
from harness.spec.policy import Policy
from harness.spec.problem import Problem
from harness.targets.base import Target, Trace
from harness.trials.seeds import Seeds
from harness.trials.shared import SharedWork, kept_bytes
from harness.worker import protocol


class ReferenceSession:
    """Serves one problem to one evaluation after another, each between `begin` and `end`.

    Its worker and its trace outlast an evaluation. So do its weights, inputs and answers, if the next
    evaluation has the same seed.
    """

    def __init__(
        self,
        runtime: Runtime,
        problem: Problem,
        workload: Workload,
        policy: Policy,
        target: Target,
        spares: SpareWorkers | None = None,
    ) -> None:
        self._runtime, self._spares = runtime, spares or SpareWorkers(runtime)
        self.problem, self.workload, self.policy, self.target = problem, workload, policy, target
        self.trace: Trace | None = None
        # Whether the reference has been called without a fault.
        self.has_run = False
        self.seeds, self.shared = Seeds(0), SharedWork(0)
        self._client: ModelClient | None = None
        self._is_profiled = False
        self._reads: set[str] = set()
        self._fingerprints: dict[str, str] = {}
        self._created = time.time()
        project_imports.forget()

    def serves(self, problem: Problem, workload: Workload, policy: Policy, target: Target) -> bool:
        if not dependencies.are_current(self._fingerprints):
            return False
        # By repr, because 1, 1.0 and True are equal, and are different constants.
        return repr((problem.hash, problem.path, workload, policy, target)) == repr(
            (self.problem.hash, self.problem.path, self.workload, self.policy, self.target)
        )

    @property
    def client(self) -> ModelClient:
        assert self._client
        return self._client

    @property
    def reads(self) -> set[str]:
        """The user's files that the reference has read."""
        return self._reads | (self._client.worker.reads if self._client else set())

    @property
    def shares_device(self) -> bool:
        """Whether other judges use the device during this evaluation's checks."""
        return isinstance(self._lease, SharedDeviceLease)

    @property
    def buffer_bytes(self) -> int:
        return self._client.buffer_bytes if self._client else 0

    def begin(self, seeds: Seeds, lease: DeviceLease, progress: Progress) -> None:
        """Start importing the problem, in the last evaluation's worker if that was kept."""
        if not (seeds.is_shared and self.seeds.is_shared and seeds.root == self.seeds.root):
            self.shared = SharedWork(kept_bytes(self.target) if seeds.is_shared else 0)
            if self._client and self.seeds.is_shared:
                self._client.worker.post(protocol.Reset())
        self.seeds, self._lease, self._progress = seeds, lease, progress
        self._client = self.start_client(self._client)

    def start_client(self, reused: ModelClient | None = None) -> ModelClient:
        """Return a worker that is importing the problem. The caller closes it."""
        if reused:
            self._lease.watch(reused.worker)
        client = reused or ModelClient(
            self._spares.take(self.problem, None, self.policy, self.target, self._lease, self._progress),
            self.target,
        )
        client.worker.post(
            protocol.Load(self.problem, None, self.workload.constants, self.seeds.fixed("load"))
        )
        return client

    def restart_worker(self) -> None:
        """Replace a worker that has died, as a failed assertion in a kernel makes it. Its models are gone."""
        self.close()
        self._client = self.start_client()

    def end(self, keep_worker: bool, keep_buffers: bool) -> None:
        self._fingerprints = dependencies.fingerprints(
            filter(self._runtime.is_lasting, self.reads), self._created
        )
        # A profiler slows its process for good, so a worker that has been traced is never timed again.
        if self._client and keep_worker and not self._is_profiled:
            with contextlib.suppress(WorkerError):
                if not keep_buffers:
                    self._client.drop_buffers(*self._client.buffers)
                return self._client.worker.ask(protocol.Reset(self.seeds.is_shared))
        return self.close()

    def close(self) -> None:
        self._reads = self.reads
        if self._client:
            self._client.close()
        self._client, self._is_profiled = None, False

    def start_profiler(self) -> None:
        self._is_profiled = True
        self.client.worker.post(protocol.StartProfiler())

    def clock_overhead_ms(self) -> float:
        """Return what the device's clock adds to any work. It is measured once, with the profiler."""

        def measure() -> float:
            self._is_profiled = True
            return self.client.worker.ask(protocol.MeasureClockOverhead())

        return cached_on_disk(("clock overhead", repr(self.target), torch.__version__), float, measure)
