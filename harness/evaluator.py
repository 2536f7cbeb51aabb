"""The Python API. Judging happens in other processes, so the caller's torch, seeds and GPU are left alone."""

import dataclasses
import os
import threading
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from harness import catalog
from harness import device as devices
from harness.options import Options
from harness.policy import Policy
from harness.problem import Problem, problem_from_text
from harness.recording import stopped
from harness.result import Result, Stop
from harness.solution import Solution, load_solution, solution_from_text
from harness.stations.job import Job
from harness.stations.machine import Machine
from harness.userfile import checked_text

ProblemLike = Problem | str | os.PathLike[str]
SolutionLike = Solution | str | os.PathLike[str]
PolicyLike = Policy | str | os.PathLike[str]


class Evaluator:
    """Keeps its workers warm between calls, which any number of threads may make.

    Bad arguments raise UsageError. All else ends in a result's status.
    """

    def __init__(
        self,
        policy: PolicyLike = "strict",
        device: str = "auto",
        problems: str | os.PathLike[str] | None = None,
    ) -> None:
        self.policy = _policy(policy)
        self.problems = Path(problems) if problems else None
        self._device = devices.check_name(device)
        self._lock = threading.Lock()
        self._machine: Machine | None = None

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
        timed: bool = True,
        profile: bool = False,
        sanitize: bool = False,
        discreet: bool = False,
    ) -> Result:
        """`problem` is a name, a path or source, and `solution` a path or source.

        A `discreet` result's messages hold none of the reference's values.
        """
        chosen = _policy(policy or self.policy)
        chosen = dataclasses.replace(
            chosen, timing=dataclasses.replace(chosen.timing, enabled=timed and chosen.timing.enabled)
        )
        options = Options(
            self._device,
            case,
            dict(constants or {}),
            seed,
            backward,
            against_compile,
            profile,
            sanitize,
            discreet,
        )
        job = Job(self.find_problem(problem), _solution(solution), chosen, options)
        options.timed_constants(job.problem)
        try:
            machine = self._started()
            # A station builds while it gets ready, so building ahead pays only where it must be waited for.
            return machine.judge(job, None if machine.has_idle_station else machine.build(job))
        except Stop as stop:
            return job.stopped(stop)

    def compile(self, solution: SolutionLike, problem: ProblemLike | None = None) -> Result:
        """Needs no GPU, and a problem only where the constructor takes arguments."""
        entry, task = _solution(solution), None if problem is None else self.find_problem(problem)
        try:
            return self._started().compile(entry, task, self.policy)
        except Stop as stop:
            return stopped(stop, task, entry, self.policy)

    def find_problem(self, problem: ProblemLike) -> Problem:
        if isinstance(problem, Problem):
            return problem
        if isinstance(problem, str) and "\n" in problem:
            return problem_from_text(checked_text(problem, "The problem"), Path("reference.py"))
        return catalog.find_problem(os.fspath(problem), self.problems)

    def _started(self) -> Machine:
        with self._lock:
            if self._machine is None:
                self._machine = Machine(self._device)
                self._finalizer = weakref.finalize(self, _close, self._machine, os.getpid())
            return self._machine

    def close(self) -> None:
        """Ends its processes. A later call starts new ones."""
        with self._lock:
            if self._machine:
                self._finalizer()
                self._machine = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _close(machine: Machine, owner: int) -> None:
    # A forked child that exits must not end its parent's processes.
    if os.getpid() == owner:
        machine.close()


def _policy(policy: PolicyLike) -> Policy:
    return policy if isinstance(policy, Policy) else catalog.find_policy(os.fspath(policy))


def _solution(solution: SolutionLike) -> Solution:
    if isinstance(solution, Solution):
        return solution
    if isinstance(solution, str) and ("\n" in solution or not solution.endswith(".py")):
        return solution_from_text(solution)
    return load_solution(Path(solution))


_shared: dict[tuple[str, int], Evaluator] = {}


def shared_evaluator(device: str) -> Evaluator:
    key = device, os.getpid()
    return _shared.get(key) or _shared.setdefault(key, Evaluator(device=device))


def evaluate(problem: ProblemLike, solution: SolutionLike, *, device: str = "auto", **options: Any) -> Result:
    """`Evaluator.evaluate`, on an evaluator that lasts as long as this process."""
    return shared_evaluator(device).evaluate(problem, solution, **options)
