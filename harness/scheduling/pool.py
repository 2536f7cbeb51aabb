"""The interface of a pool of builders and judges, and the simplest pool, which is this very process."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Protocol

from harness.pipeline.compile import compile_solution
from harness.results.schema import Result
from harness.spec.job import CompileJob, Job, Progress
from harness.worker.client import Runtime

if TYPE_CHECKING:
    from harness.pipeline.evaluate import Judge


@dataclass(frozen=True)
class JudgeInfo:
    device: str
    # The memory that the jobs on its device may take together. None if it is that device's only judge.
    shared_bytes: float | None = None
    # Whether its pool could free any memory for a job that ran out.
    can_isolate: bool = True

    @property
    def is_shared(self) -> bool:
        return self.shared_bytes is not None

    def memory_share(self, memory_bytes: float) -> float:
        return memory_bytes / self.shared_bytes if self.shared_bytes else 1


class Isolation(Enum):
    """What a pool clears away before a job, to give it more memory."""

    NONE = auto()
    # The device's idle judges, whose processes hold some of its memory.
    DEVICE = auto()
    # Those, the job's own judge, and all other work on the machine.
    MACHINE = auto()


@dataclass(frozen=True)
class Compiled:
    result: Result
    # The built libraries, for a judge on another machine.
    cache_entries: Mapping[str, bytes] = field(default_factory=dict)


class Pool(Protocol):
    """One machine's builders and judges. A method raises NodeLostError if the machine has gone.

    The scheduler never asks for more builds at once than `builders`, nor for two jobs of one judge.
    """

    @property
    def builders(self) -> int: ...

    @property
    def judges(self) -> Sequence[JudgeInfo]: ...

    def compile(self, job: CompileJob, progress: Progress) -> Compiled: ...

    def estimate_memory(self, job: Job) -> float:
        """Return the bytes of device memory that a job will take, or infinity if that can't be told."""

    def judge(
        self, number: int, job: Job, compiled: Compiled | None, isolation: Isolation, progress: Progress
    ) -> Result: ...

    def close(self) -> None: ...


class InProcessPool:
    """Judges in the calling process, which spares the command line the start of another interpreter."""

    builders = 1
    judges = (JudgeInfo("any", can_isolate=False),)

    def __init__(self) -> None:
        self._runtime = Runtime()
        self._judge: Judge | None = None

    def compile(self, job: CompileJob, progress: Progress) -> Compiled:
        return Compiled(compile_solution(self._runtime, job, progress))

    def estimate_memory(self, job: Job) -> float:
        return math.inf

    def judge(
        self, number: int, job: Job, compiled: Compiled | None, isolation: Isolation, progress: Progress
    ) -> Result:
        progress("starting")
        # This imports torch, while the fork server imports its own copy.
        from harness.pipeline.evaluate import Judge

        self._judge = self._judge or Judge(self._runtime)
        return self._judge.evaluate(job, progress)

    def close(self) -> None:
        if self._judge:
            self._judge.close()
        self._runtime.close()
