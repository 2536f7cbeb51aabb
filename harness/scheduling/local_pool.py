"""This machine as a pool. It divides the cores between builds and timings, and runs judge processes."""

import contextlib
import dataclasses
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from harness import targets
from harness.clients.runtime import Runtime
from harness.pipeline.compile import compile_solution
from harness.process import resources
from harness.process.channel import shared_memory
from harness.process.leases import JudgeSlot
from harness.process.locks import RWLock
from harness.results.codes import Code
from harness.results.schema import EvaluationError, Result
from harness.scheduling.judge_process import JudgeProcess
from harness.scheduling.memory import MemoryEstimator
from harness.scheduling.scheduler import Compiled, Isolation, JudgeInfo
from harness.spec.job import CompileJob, Job, Progress
from harness.targets.base import Target

# A build over the real headers can take this much memory.
_BUILD_BYTES = 4 << 30
_MAX_TIMING_CORES = 4
# Timings run one at a time, so more judges than this on a GPU would only wait for them.
# The driver also makes and ends contexts one at a time.
MAX_JUDGES_PER_GPU = 8
# What each judge on a shared GPU should have.
_JUDGE_CORES, _JUDGE_GPU_BYTES, _JUDGE_HOST_BYTES = 2, 12 << 30, 8 << 30
# The rest of a GPU's memory is for idle judges, and for solutions that take more than their reference.
_USABLE_SHARE = 0.82


def divide_cores(
    allowed: Iterable[int], gpus: int, quota: int | None = None
) -> tuple[list[list[int]], list[int]]:
    """Return cores for each GPU's timings, and the rest for builds. All are empty if there are too few."""
    cores = sorted(allowed, key=_physical_core)
    usable = min(len(cores), quota or len(cores))
    # The number is even, so that no build runs on the other thread of a timing's core.
    each = min(_MAX_TIMING_CORES, max(2, usable // (8 * max(1, gpus)) * 2))
    if not gpus or usable < each * gpus + 2:
        return [[] for _ in range(gpus)], []
    return [cores[gpu * each : (gpu + 1) * each] for gpu in range(gpus)], cores[each * gpus :]


def _physical_core(core: int) -> tuple[int, int]:
    with contextlib.suppress(OSError, ValueError):
        siblings = Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
        return int(re.split(r"[-,]", siblings)[0]), core
    return core, core


def _on(target: Target, job: Job) -> Job:
    return dataclasses.replace(job, options=dataclasses.replace(job.options, device=str(target)))


class LocalPool:
    def __init__(self, device: str = "auto", judges_per_gpu: int = 1) -> None:
        """A GPU gets that many judges if it has room. More than one suit jobs that are built ahead."""
        self._device_name, self._targets = device, targets.find_all(device)
        gpus = sum(not target.runs_on_host for target in self._targets)
        timing_cores, self._build_cores = divide_cores(os.sched_getaffinity(0), gpus, resources.cpu_count())
        # Under a quota, this is fewer than the cores that builds may run on.
        self._build_cpus = resources.cpu_count() - sum(map(len, timing_cores))
        self.builders = max(1, min(self._build_cpus, resources.memory_bytes() // 2 // _BUILD_BYTES))
        self.judges: list[JudgeInfo] = []
        self._processes: list[JudgeProcess] = []
        # The two files of the lock between this pool's builds and the jobs that need the whole machine.
        self._lock_files = shared_memory(0), shared_memory(0)
        self._descriptors = list(self._lock_files)
        for target, own_cores in zip(self._targets, timing_cores or [[]], strict=True):
            self._add_judges(target, own_cores, judges_per_gpu)
        self._state_lock = threading.RLock()
        self._runtime: Runtime | None = None
        self._estimator: MemoryEstimator | None = None
        self._closed = False

    def _add_judges(self, target: Target, timing_cores: list[int], most: int) -> None:
        gpus, memory_bytes = len(self._targets), target.memory_bytes() or 0
        count = min(
            most,
            resources.cpu_count() * bool(self._build_cores) // gpus // _JUDGE_CORES,
            memory_bytes // _JUDGE_GPU_BYTES,
            resources.memory_bytes() // gpus // _JUDGE_HOST_BYTES,
        )
        if count < 2:
            self.judges.append(JudgeInfo(str(target)))
            self._processes.append(JudgeProcess(timing_cores))
            return
        # They are all paused while one of them times, so they may check on their own GPU's timing cores too.
        cores = [*self._build_cores, *timing_cores]
        self._descriptors.append(activity_file := shared_memory(count))
        for number in range(count):
            self.judges.append(JudgeInfo(str(target), _USABLE_SHARE * memory_bytes))
            self._processes.append(JudgeProcess(cores, JudgeSlot(number, count, activity_file, timing_cores)))

    @property
    def runtime(self) -> Runtime:
        """The builders' runtime. Its workers see no GPU, so a solution's import can't disturb a timing."""
        with self._state_lock:
            self._require_open()
            self._runtime = self._runtime or Runtime(self._build_cores, hide_gpus=True)
            return self._runtime

    def _require_open(self) -> None:
        if self._closed:
            raise EvaluationError(
                "harness_error", Code.INTERNAL_ERROR, "This evaluator has been closed. Make a new one."
            )

    def warm_up(self, progress: Progress, judges: bool = True, first_jobs: Sequence[Job] = ()) -> None:
        """Start the judges and prepare the slim headers. A judge gets ready for each of the first jobs."""
        for process in self._processes if judges else ():
            process.start()
        for number, job in enumerate(first_jobs[: len(self.judges)]):
            self._processes[number].prepare(_on(self._target_for(job, number), job))
        if judges and any(judge.is_shared for judge in self.judges):
            self._memory_estimator().warm_up(first_jobs[:1])
        if self.runtime.toolchain.missing_tool(with_cuda=False) is None:
            self.runtime.builds.kit(progress)

    def compile(self, job: CompileJob, progress: Progress) -> Compiled:
        with self._holding_machine(exclusive=False):
            return Compiled(compile_solution(self.runtime, job, progress))

    def estimate_memory(self, job: Job) -> float:
        return self._memory_estimator().bytes_for(job)

    def _memory_estimator(self) -> MemoryEstimator:
        with self._state_lock:
            self._estimator = self._estimator or MemoryEstimator(self.runtime)
            return self._estimator

    def judge(
        self, number: int, job: Job, compiled: Compiled | None, isolation: Isolation, progress: Progress
    ) -> Result:
        own_device, process = self.judges[number].device, self._processes[number]
        target = self._target_for(job, number)
        # A timing that has no cores of its own can't be taken while anything is being built.
        with self._holding_machine(
            isolation is Isolation.MACHINE or target.runs_on_host or not self._build_cores
        ):
            self._require_open()
            for judge, other in zip(self.judges, self._processes, strict=True):
                is_cleared = isolation is Isolation.MACHINE or (
                    isolation is Isolation.DEVICE and other is not process
                )
                if is_cleared and judge.device == own_device:
                    other.close()
            return process.evaluate(_on(target, job), progress, compiled.rejection if compiled else None)

    def _target_for(self, job: Job, number: int) -> Target:
        preferred = targets.choose(self._device_name, job.solution, job.problem)
        return preferred if preferred.runs_on_host else targets.choose(self.judges[number].device)

    @contextlib.contextmanager
    def _holding_machine(self, exclusive: bool) -> Iterator[None]:
        with self._state_lock:
            self._require_open()
            lock = RWLock(*(Path(f"/proc/self/fd/{descriptor}") for descriptor in self._lock_files))
        with contextlib.closing(lock):
            if exclusive:
                lock.acquire_exclusive()
            else:
                lock.acquire_shared()
            yield

    def close(self) -> None:
        with self._state_lock:
            self._closed = True
            for process in self._processes:
                process.close()
            while self._descriptors:
                os.close(self._descriptors.pop())
            if self._runtime:
                self._runtime.close()
