"""The scheduler. It gives each job a builder and then a judge, from whichever pools it has.

Every decision is made here: the order of jobs, which of them share a device, and what is tried again. A pool
only does the work.
"""

import contextlib
import contextvars
import dataclasses
import itertools
import math
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Protocol, Self, TypeVar

from harness.clients.runtime import Runtime
from harness.errors import NodeLostError
from harness.pipeline.compile import compile_solution
from harness.pipeline.settling import is_settled
from harness.process import cancellation
from harness.process.imports import without_collection
from harness.results.codes import Code
from harness.results.paths import Roots, error_result
from harness.results.schema import EvaluationError, Result
from harness.scheduling.stragglers import Stragglers
from harness.spec.environment import with_values
from harness.spec.job import CompileJob, Job, Progress, no_progress

if TYPE_CHECKING:
    from harness.pipeline.judge import Judge

T = TypeVar("T")

# A batch has this many jobs under way for each builder and judge. Judges can then keep to different problems.
_JOBS_IN_FLIGHT = 6
# A job that was on this many nodes as they were lost may be the cause.
_MAX_LOST_NODES = 3
# How often a job may be passed over for jobs whose reference session a judge already has.
_MAX_OVERTAKES = 128
_DISCOVERY_SECONDS = 1.0
# A job is set aside once a call has held up other timings for this long.
_PATIENCE_SECONDS = 2.0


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

    @property
    def rejection(self) -> Result | None:
        """Its result, if that settles the verdict, so that a judge needn't run the solution."""
        return self.result if is_settled(self.result) else None

    @property
    def may_hang(self) -> bool:
        return any(finding.code == Code.TIMEOUT for finding in self.result.findings)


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
        if not self._judge:
            # This imports torch, while the fork server imports its own copy.
            with without_collection():
                from harness.pipeline.judge import Judge
            self._judge = Judge(self._runtime)
        return self._judge.evaluate(job, progress, compiled.rejection if compiled else None)

    def close(self) -> None:
        if self._judge:
            self._judge.close()
        self._runtime.close()


@dataclass(eq=False)
class _Judge:
    pool: Pool
    number: int
    info: JudgeInfo
    last_problem: str | None = None
    claim: "_Claim | None" = None

    @property
    def device(self) -> tuple[int, str]:
        return id(self.pool), self.info.device


@dataclass(eq=False)
class _Claim:
    """A job's wait for a judge, and then its hold on one."""

    problem: str
    # Infinite for a job that must have its device to itself.
    memory_bytes: float
    # Its place in the queue. It gets one when it is first chosen, is passed over too often, or may hang.
    ticket: float = math.inf
    overtakes: int = 0
    judge: _Judge | None = None


def _fit(claims: Sequence[_Claim], judge: _Judge) -> bool:
    return len(claims) == 1 or sum(judge.info.memory_share(claim.memory_bytes) for claim in claims) <= 1


def _interleaved(tasks: Iterable[tuple[Job, T]], judge_count: int) -> list[tuple[Job, T]]:
    """Take turns among as many problems as there are judges, so that each judge starts on one of its own."""
    by_problem: dict[str, list[tuple[Job, T]]] = defaultdict(list)
    for task in tasks:
        by_problem[task[0].problem.hash].append(task)
    groups = list(by_problem.values())
    return [
        task
        for start in range(0, len(groups), judge_count)
        for turn in itertools.zip_longest(*groups[start : start + judge_count])
        for task in turn
        if task
    ]


class Scheduler:
    """Any number of threads may call it. It closes its pools when it is closed."""

    def __init__(self, pools: Iterable[Pool] = (), build_ahead: bool = False) -> None:
        """Without `build_ahead`, a job that finds an idle judge is built there while the judge gets ready."""
        self._build_ahead = build_ahead
        self._changed = threading.Condition()
        self._pools: list[Pool] = []
        self._judges: list[_Judge] = []
        self._busy_builders: Counter[Pool] = Counter()
        self._build_queue: deque[object] = deque()
        self._waiting: list[_Claim] = []
        self._tickets = itertools.count()
        # The problems that don't fit beside a device's idle judges.
        self._too_large: set[str] = set()
        self._stragglers = Stragglers(self._changed)
        self._closed = False
        for pool in pools:
            self.add_pool(pool)

    def add_pool(self, pool: Pool) -> None:
        with self._changed:
            self._pools.append(pool)
            self._judges += [_Judge(pool, number, info) for number, info in enumerate(pool.judges)]
            self._assign_judges()

    def close(self) -> None:
        with self._changed:
            self._closed, pools, self._pools = True, self._pools, []
            self._changed.notify_all()
        for pool in pools:
            pool.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def compile(self, job: CompileJob, progress: Progress = no_progress) -> Result:
        """Build a solution without judging it."""
        compiled = self._build(dataclasses.replace(job, policy=with_values(job.policy)), progress)
        assert compiled
        return Roots.of(job.problem, job.solution).apply(compiled.result)

    def evaluate(self, job: Job, progress: Progress = no_progress) -> Result:
        """Build and judge a job, on the calling thread. Work that a lost node had is tried again."""
        with self._stragglers.counting():
            return Roots.of(job.problem, job.solution).apply(self._build_and_judge(job, progress))

    def _build_and_judge(self, job: Job, progress: Progress) -> Result:
        job, compiled = dataclasses.replace(job, policy=with_values(job.policy)), None
        for _ in range(_MAX_LOST_NODES):
            with contextlib.suppress(NodeLostError):
                if not compiled and (self._build_ahead or not self._has_idle_judge()):
                    compiled = self._build(self._ahead_of(job), progress)
                return _with_build_of(compiled, self._judge_in_turn(job, compiled, progress))
        message = f"{_MAX_LOST_NODES} nodes were lost while they had this solution. Run the batch again."
        error = EvaluationError("harness_error", Code.NODE_LOST, message)
        return error_result(error, job.problem, job.solution, job.policy)

    def _ahead_of(self, job: Job) -> CompileJob:
        devices = [judge.info.device for judge in self._judges]
        is_for_gpu = (
            bool(devices)
            and all(each.startswith("cuda") for each in devices)
            and job.options.device.startswith(("auto", "cuda"))
        )
        constants = job.workloads[0].constants
        return CompileJob(
            job.solution,
            job.problem,
            job.policy,
            only_fill_cache=True,
            constants=constants,
            is_for_gpu=is_for_gpu,
        )

    def evaluate_all(
        self,
        tasks: Iterator[tuple[Job, Callable[[Result], None]]],
        discover: Callable[[int], list[Pool]] = lambda judge_count: [],
        progress: Progress = no_progress,
    ) -> None:
        """Evaluate each job and pass its result to its function, taking only a few from `tasks` at a time.

        `discover` is told how many judges there are, and returns any new pools. It isn't called unless
        there is a job.
        """
        in_flight = 0
        failures: list[BaseException] = []

        def work(job: Job, finish: Callable[[Result], None]) -> None:
            nonlocal in_flight
            try:
                result = self.evaluate(job, progress)
                self._require_open()
                finish(result)
            except BaseException as error:
                failures.append(error)
            with self._changed:
                in_flight -= 1
                self._changed.notify_all()

        def has_room() -> bool:
            return in_flight < _JOBS_IN_FLIGHT * (
                len(self._judges) + sum(pool.builders for pool in self._pools)
            )

        task = next(tasks, None)
        while (task or in_flight) and not failures:
            self._require_open()
            cancellation.raise_if_cancelled()
            for pool in discover(len(self._judges)):
                self.add_pool(pool)
            taken = []
            while task and has_room():
                with self._changed:
                    in_flight += 1
                taken.append(task)
                task = next(tasks, None)
            for each in _interleaved(taken, max(1, len(self._judges))):
                # The context carries the caller's cancellation.
                threading.Thread(
                    target=contextvars.copy_context().run, args=(work, *each), daemon=True
                ).start()
            with self._changed:
                if not failures and (not has_room() if task else in_flight):
                    self._changed.wait(_DISCOVERY_SECONDS)
        if failures:
            raise failures[0]

    def _wait_for(self, condition: Callable[[], object]) -> None:
        while not self._changed.wait_for(lambda: self._closed or condition(), cancellation.POLL_SECONDS):
            cancellation.raise_if_cancelled()
        self._require_open()

    def _require_open(self) -> None:
        if self._closed:
            raise EvaluationError(
                "harness_error", Code.INTERNAL_ERROR, "This evaluator has been closed. Make a new one."
            )

    def _on_pool(self, pool: Pool, work: Callable[[], T]) -> T:
        try:
            return work()
        except NodeLostError:
            with self._changed:
                self._pools = [each for each in self._pools if each is not pool]
                self._judges = [judge for judge in self._judges if judge.pool is not pool]
                self._changed.notify_all()
            raise

    # Building.

    def _build(self, job: CompileJob, progress: Progress) -> Compiled | None:
        """Wait for a builder, first come first served. Return None if none is left, so a judge must build."""

        def free_pool() -> Pool | None:
            return next((pool for pool in self._pools if self._busy_builders[pool] < pool.builders), None)

        def only_a_judge_can() -> bool:
            return not any(pool.builders for pool in self._pools) and self._has_idle_judge()

        with self._changed:
            self._build_queue.append(place := object())
            try:
                self._wait_for(lambda: self._build_queue[0] is place and (free_pool() or only_a_judge_can()))
            finally:
                self._build_queue.remove(place)
                self._changed.notify_all()
            if not (pool := free_pool()):
                return None
            self._busy_builders[pool] += 1
        try:
            return self._on_pool(pool, lambda: pool.compile(job, progress))
        finally:
            with self._changed:
                self._busy_builders[pool] -= 1
                self._changed.notify_all()

    # Judging.

    def _has_idle_judge(self) -> bool:
        return any(judge.claim is None for judge in self._judges)

    def _judge_in_turn(self, job: Job, compiled: Compiled | None, progress: Progress) -> Result:
        result = self._judge(dataclasses.replace(job, patience=_PATIENCE_SECONDS), compiled, progress)
        if all(finding.code != Code.SET_ASIDE for finding in result.findings):
            return result
        progress("waiting, since it held up other timings")
        with self._changed:
            self._wait_for(self._stragglers.join(len(self._judges)))
        return self._judge(job, compiled, progress)

    def _judge(self, job: Job, compiled: Compiled | None, progress: Progress) -> Result:
        """Judge a job, and again with more memory if its neighbours may have affected the verdict."""

        def attempt(memory_bytes: float, isolation: Isolation) -> tuple[Result, JudgeInfo]:
            claim = _Claim(job.problem.hash, memory_bytes)
            # Started first, it waits out its timeout beside the rest of the batch, and not after it.
            if compiled and compiled.may_hang:
                self._give_ticket(claim)
            with self._claim_judge(claim) as judge:
                result = self._on_pool(
                    judge.pool, lambda: judge.pool.judge(judge.number, job, compiled, isolation, progress)
                )
                return result, judge.info

        if compiled and compiled.rejection:
            return attempt(0, Isolation.NONE)[0]
        too_large = job.problem.hash in self._too_large
        memory_bytes = math.inf if too_large else self._estimate_memory(job)
        result, judge = attempt(memory_bytes, Isolation.DEVICE if too_large else Isolation.NONE)
        share, codes = judge.memory_share(memory_bytes), {finding.code for finding in result.findings}
        # More memory might have allowed a check, or the float64 copy that excuses a solution.
        went_without = Code.CHECK_SKIPPED in codes or (
            result.status == "incorrect" and Code.NO_FLOAT64 in codes
        )
        ran_out = Code.OUT_OF_MEMORY in codes and judge.can_isolate
        if ran_out or (went_without and judge.is_shared and not too_large):
            if judge.is_shared and 1 <= share < math.inf:
                self._too_large.add(job.problem.hash)
            # It may be the host's memory that ran out, which builds and other devices' judges use too.
            result, _ = attempt(math.inf, Isolation.MACHINE if ran_out else Isolation.DEVICE)
        elif share < 1 and Code.MEMORY_LOW in codes:
            result, _ = attempt(math.inf, Isolation.NONE)
        return result

    def _estimate_memory(self, job: Job) -> float:
        pool = next((judge.pool for judge in self._judges if judge.info.is_shared), None)
        return self._on_pool(pool, lambda: pool.estimate_memory(job)) if pool else math.inf

    @contextlib.contextmanager
    def _claim_judge(self, claim: _Claim) -> Iterator[_Judge]:
        try:
            with self._changed:
                self._waiting.append(claim)
                self._assign_judges()
                self._wait_for(lambda: claim.judge)
            assert claim.judge
            yield claim.judge
        finally:
            with self._changed:
                if claim.judge:
                    claim.judge.claim = None
                else:
                    self._waiting.remove(claim)
                self._assign_judges()

    def _assign_judges(self) -> None:
        while match := self._best_match():
            claim, judge = match
            for earlier in self._waiting[: self._waiting.index(claim)]:
                earlier.overtakes += 1
                if earlier.overtakes >= _MAX_OVERTAKES:
                    self._give_ticket(earlier)
            self._waiting.remove(claim)
            claim.judge, judge.claim, judge.last_problem = judge, claim, claim.problem
        self._changed.notify_all()

    def _best_match(self) -> tuple[_Claim, _Judge] | None:
        """Choose a waiting job and an idle judge for it.

        A judge keeps to its last problem, and otherwise takes one that no other judge has, because each
        holds one reference session.
        """
        problems = {judge.last_problem for judge in self._judges}
        load = Counter(judge.device for judge in self._judges if judge.claim)

        def preference(match: tuple[_Claim, _Judge]) -> tuple[float, bool, bool, int]:
            claim, judge = match
            return (
                claim.ticket,
                claim.problem != judge.last_problem,
                claim.problem in problems,
                load[judge.device],
            )

        idle = [judge for judge in self._judges if not judge.claim]
        for claim, judge in sorted(itertools.product(self._waiting, idle), key=preference):
            self._give_ticket(claim)
            if self._may_start(claim, judge):
                return claim, judge
        return None

    def _give_ticket(self, claim: _Claim) -> None:
        if claim.ticket == math.inf:
            claim.ticket = next(self._tickets)

    def _may_start(self, claim: _Claim, judge: _Judge) -> bool:
        """Let a job start if it fits in memory, and overtake only if it delays no earlier job."""
        running = [each.claim for each in self._judges if each.claim and each.device == judge.device]
        return _fit([*running, claim], judge) and all(
            _fit([earlier, claim, *(each for each in running if each.ticket > earlier.ticket)], judge)
            for earlier in self._waiting
            if earlier.ticket < claim.ticket
        )


def _with_build_of(compiled: Compiled | None, result: Result) -> Result:
    """Report the build that was made ahead, rather than the judge's hit in the cache."""
    if not compiled:
        return result
    build = compiled.result.build
    if build.path and result.build.path == ("cache" if build.path != "triton" else None):
        result.build = dataclasses.replace(result.build, path=build.path, seconds=build.seconds)
    return result
