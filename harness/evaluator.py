"""The Python API. Judging happens in other processes, so the caller's torch, seeds and GPU are left alone."""

import asyncio
import dataclasses
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Self, TypeVar

from harness import targets
from harness.process.awaiting import run_on_thread
from harness.process.cancellation import cancelled_by
from harness.results.codes import Code
from harness.results.paths import error_result
from harness.results.schema import EvaluationError, Result
from harness.scheduling.batch_scheduler import BatchScheduler
from harness.scheduling.local_pool import LocalPool
from harness.scheduling.scheduler import Scheduler
from harness.spec import catalog
from harness.spec.formats import load_solution
from harness.spec.job import CompileJob, Job, Options, Progress, no_progress
from harness.spec.limits import CallLimits
from harness.spec.policy import Policy
from harness.spec.problem import Problem, problem_from_text
from harness.spec.solution import Solution, solution_from_text
from harness.spec.sources import normalize_text, validate

ProblemLike = Problem | str | os.PathLike[str]
SolutionLike = Solution | str | os.PathLike[str]
PolicyLike = Policy | str | os.PathLike[str]
Function = Callable[..., Any]
Examples = Sequence[Any] | Callable[[], Sequence[Any]]
Pairs = Iterable[tuple[ProblemLike, SolutionLike]]
AnyScheduler = TypeVar("AnyScheduler", bound=Scheduler)

# More awaited evaluations than this wait for a thread.
_MAX_AWAITED = 256


class Evaluator:
    """Judges solutions, and keeps its processes running between calls. Any number of threads may call it.

    Bad arguments raise UsageError. Every other failure ends in a result's status.
    """

    def __init__(
        self,
        policy: PolicyLike = "strict",
        device: str = "auto",
        problems: str | os.PathLike[str] | None = None,
        *,
        concurrent: bool = False,
        ray: str | None = None,
    ) -> None:
        """With `concurrent`, calls of `evaluate` from several threads share the GPUs as a batch's jobs do.

        `ray` is the address of a cluster to judge on, or `local`.
        """
        self.policy = _policy(policy)
        self.problems = Path(problems) if problems else None
        self.device = targets.check_name(device)
        self._lock = threading.Lock()
        self.ray, self._is_concurrent = ray, concurrent or bool(ray)
        self._single: Scheduler | None = None
        self._batch: BatchScheduler | None = None
        self._finalizers: list[Callable[[], None]] = []
        self._threads = ThreadPoolExecutor(_MAX_AWAITED)

    def __reduce__(self) -> tuple[Callable[[], "Evaluator"], tuple[()]]:
        """A copy has the same settings, and processes of its own."""
        settings = self.policy, self.device, self.problems
        return functools.partial(Evaluator, *settings, concurrent=self._is_concurrent, ray=self.ray), ()

    def evaluate(
        self,
        problem: ProblemLike,
        solution: SolutionLike,
        *,
        policy: PolicyLike | None = None,
        case: str | None = None,
        constants: Mapping[str, Any] | None = None,
        seed: int | None = None,
        backward: bool = False,
        against_compile: bool = False,
        against: Iterable[SolutionLike] = (),
        timed: bool = True,
        profile: bool = False,
        sanitize: bool = False,
        discreet: bool = False,
        keep_source: bool = False,
        progress: Progress = no_progress,
    ) -> Result:
        """Build, check and time a solution.

        `problem` is a name, a path or source text, and `solution` is a path or source text. With `discreet`,
        the result's messages hold none of the reference's values. `progress` is told of each stage.
        """
        (job,) = self._jobs(
            [(problem, solution)],
            policy,
            timed,
            constants,
            case=case,
            seed=seed,
            backward=backward,
            against_compile=against_compile,
            against=against,
            profile=profile,
            sanitize=sanitize,
            discreet=discreet,
            keep_source=keep_source,
        )
        if self._is_concurrent or self._batch:
            return self._batch_scheduler().evaluate_one(job, progress)
        try:
            return self._single_scheduler().evaluate(job, progress)
        except EvaluationError as error:
            return error_result(error, job.problem, job.solution, job.policy)

    def evaluate_many(self, pairs: Pairs, **options: Any) -> list[Result]:
        """Judge pairs of a problem and a solution on every core and GPU. Return their results in order.

        This and the methods below take the options of `evaluate`.
        """
        results = dict(self.evaluate_as_completed(pairs, **options))
        return [results[position] for position in sorted(results)]

    def evaluate_as_completed(
        self, pairs: Pairs, *, progress: Progress = no_progress, **options: Any
    ) -> Iterator[tuple[int, Result]]:
        """Yield each pair's position and result as it is finished. Closing the iterator stops the rest."""
        return self._as_completed(self._jobs(pairs, **options), progress)

    async def evaluate_async(
        self,
        problem: ProblemLike,
        solution: SolutionLike,
        *,
        progress: Progress = no_progress,
        **options: Any,
    ) -> Result:
        """Judge one solution beside any others that are awaited. Cancelling the task stops its work."""

        def work() -> Result:
            return self._batch_scheduler().evaluate_one(
                self._jobs([(problem, solution)], **options)[0], progress
            )

        return await run_on_thread(work, self._threads)

    async def evaluate_many_async(self, pairs: Pairs, **options: Any) -> list[Result]:
        """Await the results of `evaluate_many`."""
        tasks = [asyncio.ensure_future(self.evaluate_async(*pair, **options)) for pair in pairs]
        try:
            return await asyncio.gather(*tasks)
        finally:
            for task in tasks:
                task.cancel()

    def _jobs(
        self,
        pairs: Pairs,
        policy: PolicyLike | None = None,
        timed: bool = True,
        constants: Mapping[str, Any] | None = None,
        against: Iterable[SolutionLike] = (),
        **choices: Any,
    ) -> list[Job]:
        chosen = _policy(policy or self.policy)
        chosen = dataclasses.replace(
            chosen, timing=dataclasses.replace(chosen.timing, enabled=timed and chosen.timing.enabled)
        )
        options = Options(
            self.device, constants=dict(constants or {}), against=_baselines(against), **choices
        )
        find, jobs = functools.cache(self.find_problem), []
        for problem, solution in pairs:
            found = problem if isinstance(problem, Problem) else find(os.fspath(problem))
            jobs.append(Job(found, _solution(solution), chosen, options))
            options.timed_workload(found)
        return jobs

    def _as_completed(self, jobs: list[Job], progress: Progress) -> Iterator[tuple[int, Result]]:
        finished: queue.SimpleQueue[tuple[int, Result] | BaseException] = queue.SimpleQueue()
        abandoned, left = threading.Event(), dict(enumerate(jobs))

        def task(position: int) -> tuple[Job, Callable[[Result], None]]:
            return jobs[position], lambda result: finished.put((position, result))

        def run() -> None:
            # A judge keeps one problem's reference, so a problem's jobs go together.
            order = sorted(range(len(jobs)), key=lambda position: jobs[position].problem.hash)
            try:
                with cancelled_by(abandoned):
                    self._batch_scheduler().evaluate_batch(map(task, order), progress)
            except BaseException as error:
                finished.put(error)

        threading.Thread(target=run, daemon=True).start()
        try:
            while left:
                if isinstance(item := finished.get(), EvaluationError):
                    for position, job in left.items():
                        yield position, error_result(item, job.problem, job.solution, job.policy)
                    return
                if isinstance(item, BaseException):
                    raise item
                del left[item[0]]
                yield item
        finally:
            abandoned.set()

    def evaluate_function(
        self,
        reference: Function,
        solution: Function,
        inputs: Examples,
        *,
        limits: Mapping[str, Any] | None = None,
        deterministic: bool = False,
        **options: Any,
    ) -> Result:
        """Judge one function against another. This takes the options of `evaluate`.

        `inputs` is a list of example arguments, or a function that draws such a list. `limits` and
        `deterministic` are as in a problem.yaml.
        """
        from harness.functions.packing import packed

        stated = validate(CallLimits, limits or {}, "limit", subject="`limits`")
        with packed(reference, solution, inputs) as pair:
            problem = pair.limited(stated, deterministic)
            return pair.without_own_files(self.evaluate(problem, pair.solution, **options))

    def compile(
        self, solution: SolutionLike, problem: ProblemLike | None = None, *, progress: Progress = no_progress
    ) -> Result:
        """Build a solution. This needs no GPU, and a problem only if the constructor takes arguments."""
        job = CompileJob(
            _solution(solution), None if problem is None else self.find_problem(problem), self.policy
        )
        try:
            return self._single_scheduler().compile(job, progress)
        except EvaluationError as error:
            return error_result(error, job.problem, job.solution, job.policy)

    def find_problem(self, problem: ProblemLike) -> Problem:
        if isinstance(problem, Problem):
            return problem
        if isinstance(problem, str) and "\n" in problem:
            return problem_from_text(normalize_text(problem, "The problem"), Path("reference.py"))
        return catalog.find_problem(os.fspath(problem), self.problems)

    def _single_scheduler(self) -> Scheduler:
        """One judge for each GPU, which builds while it gets ready. That gives one verdict soonest."""
        with self._lock:
            self._single = self._single or self._owned(Scheduler([LocalPool(self.device)]))
            return self._single

    def _batch_scheduler(self) -> BatchScheduler:
        with self._lock:
            self._batch = self._batch or self._owned(BatchScheduler(self.device, self.ray))
            return self._batch

    def _owned(self, scheduler: AnyScheduler) -> AnyScheduler:
        self._finalizers.append(weakref.finalize(self, _close, scheduler, os.getpid()))
        return scheduler

    def close(self) -> None:
        """End its processes. A later call starts new ones."""
        with self._lock:
            while self._finalizers:
                self._finalizers.pop()()
            self._single = self._batch = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(scheduler: Scheduler, owner: int) -> None:
    # A forked child that exits must not end its parent's processes.
    if os.getpid() == owner:
        scheduler.close()


def _policy(policy: PolicyLike) -> Policy:
    return policy if isinstance(policy, Policy) else catalog.find_policy(os.fspath(policy))


def _solution(solution: SolutionLike) -> Solution:
    if isinstance(solution, Solution):
        return solution
    if isinstance(solution, str) and ("\n" in solution or not solution.endswith((".py", ".json"))):
        return solution_from_text(solution)
    return load_solution(Path(solution))


def _baselines(given: Iterable[SolutionLike]) -> dict[str, Solution]:
    """Name each by its path, and number those that came as text."""
    solutions = map(_solution, [given] if isinstance(given, str | os.PathLike | Solution) else given)
    return {
        str(each.path) if each.folder else f"baseline {number}": each
        for number, each in enumerate(solutions, 1)
    }


_shared: dict[object, Evaluator] = {}


def shared_evaluator(device: str) -> Evaluator:
    key = device, os.getpid()
    return _shared.get(key) or _shared.setdefault(key, Evaluator("strict", device))


def evaluate(problem: ProblemLike, solution: SolutionLike, *, device: str = "auto", **options: Any) -> Result:
    """Call `Evaluator.evaluate` on an evaluator that lasts as long as this process."""
    return shared_evaluator(device).evaluate(problem, solution, **options)


def evaluate_function(
    reference: Function, solution: Function, inputs: Examples, *, device: str | None = None, **options: Any
) -> Result:
    """Call `Evaluator.evaluate_function` on a shared evaluator, by default on the inputs' own device.

    If the inputs are on the CPU and the solution needs a GPU, it runs on one, or else on the emulator.
    """
    from harness.functions.packing import device_of

    first = device or device_of(inputs)
    result = shared_evaluator(first).evaluate_function(reference, solution, inputs, **options)
    if device or first != "cpu" or not any(each.code == Code.NO_GPU for each in result.findings):
        return result
    evaluator = shared_evaluator("cuda" if targets.gpus() else "emulated")
    return evaluator.evaluate_function(reference, solution, inputs, **options)
