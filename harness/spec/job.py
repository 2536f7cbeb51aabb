"""A job is everything that one verdict depends on: a problem, a solution, a policy and options."""

import functools
import math
import secrets
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from harness.spec.policy import Policy
from harness.spec.problem import MAIN_CASE, Problem
from harness.spec.solution import Solution

ALL_CASES = "all"
Phase = Literal["forward", "backward"]
# Receives a few words on what a job is doing now.
Progress = Callable[[str], None]


def new_seed() -> int:
    # Any JSON reader holds this many bits exactly.
    return secrets.randbits(53)


def no_progress(activity: str) -> None:
    """Discard a progress message."""


@dataclass(frozen=True)
class Workload:
    """One case of a problem, run forward only or with its backward pass."""

    case: str
    constants: Mapping[str, Any]
    phase: Phase = "forward"
    # Further constants that are changed for `get_inputs` and `get_init_inputs`, and not for the models' code.
    sizes: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Options:
    """The choices of one run that belong to neither the problem nor the policy."""

    device: str = "auto"
    # Naming a case, or setting a constant, makes that the only case that is checked. `ALL_CASES` times each.
    case: str | None = None
    constants: Mapping[str, Any] = field(default_factory=dict)
    seed: int | None = None
    backward: bool = False
    against_compile: bool = False
    profile: bool = False
    sanitize: bool = False
    # Keeps the reference's values out of messages.
    discreet: bool = False
    # Further solutions to time in alternation with this one, by the name that the result gives them.
    against: Mapping[str, Solution] = field(default_factory=dict)
    keep_source: bool = False

    def names_all_cases(self, problem: Problem) -> bool:
        return self.case == ALL_CASES and ALL_CASES not in problem.cases

    def timed_workload(self, problem: Problem) -> Workload:
        """Return the first workload that is timed. Raise UsageError for an unknown case or constant."""
        case = MAIN_CASE if self.names_all_cases(problem) else self.case or MAIN_CASE
        return Workload(case, problem.constants(case, self.constants))


@dataclass(frozen=True)
class Shrinking:
    """The smaller shapes at which the emulator runs a job. Each is the constants that it changes."""

    # By case. A case that is small enough has none.
    cases: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # The first case's shape, each time with one size long again.
    long_shapes: tuple[Mapping[str, Any], ...] = ()
    # About how many instructions a call may take.
    max_steps: int = 0


@dataclass(frozen=True)
class Job:
    problem: Problem
    solution: Solution
    policy: Policy
    options: Options = field(default_factory=Options)
    # Whether other jobs have the same seed, so that a judge should keep the reference's work for them.
    shares_seed: bool = False
    # Whether it may run in the worker in which another such job has passed. That is only for variants of one
    # author's solution, which get a rough timing.
    shares_worker: bool = False
    shrinking: Shrinking = field(default_factory=Shrinking)
    # On a shared GPU, it ends as `set_aside` once a call has held up other timings for this many seconds.
    patience: float = math.inf

    @functools.cached_property
    def workloads(self) -> list[Workload]:
        """Every workload that is checked, case by case. The first is always timed."""
        timed = self.options.timed_workload(self.problem)
        cases = {timed.case: timed.constants}
        if self._times_all_cases or ("cases" in self.policy.checks and not self._is_narrowed):
            rules = self.problem.rules
            left_out = rules.home_cases if rules and self.policy.comparison != "allclose" else ()
            cases |= {
                case: self.problem.constants(case, self.options.constants)
                for case in self.problem.cases
                if case not in left_out
            }
        cases = {
            case: {**constants, **self.shrinking.cases.get(case, {})} for case, constants in cases.items()
        }
        phases: list[Phase] = ["forward", "backward"] if self.checks_gradients else ["forward"]
        return [Workload(case, constants, phase) for case, constants in cases.items() for phase in phases]

    @property
    def timed_workloads(self) -> list[Workload]:
        rules, is_scored = self.problem.rules, not self.options.names_all_cases(self.problem)
        cases = rules.scored_cases if rules and rules.scored_cases and is_scored else self.problem.cases
        return [
            workload
            for workload in self.workloads
            if ((self._times_all_cases and workload.case in cases) or workload.case == self.workloads[0].case)
            and (self.options.backward or workload.phase == "forward")
        ]

    @property
    def _is_narrowed(self) -> bool:
        return bool(self.options.case or self.options.constants)

    @property
    def _times_all_cases(self) -> bool:
        by_default = (self.policy.timing.cases == "all" or bool(self.problem.calls)) and not self._is_narrowed
        return by_default or self.options.names_all_cases(self.problem)

    @property
    def further_cases(self) -> list[Workload]:
        """The forward workload of each case but the first."""
        return [workload for workload in self.workloads[1:] if workload.phase == "forward"]

    @property
    def checks_both_modes(self) -> bool:
        return "modes" in self.policy.checks and not self.problem.mode

    @property
    def checks_gradients(self) -> bool:
        return self.options.backward or self.problem.backward


@dataclass(frozen=True)
class CompileJob:
    """A solution to build without judging it."""

    solution: Solution
    # It is needed only if the solution builds in a constructor that takes arguments, or in `forward`.
    problem: Problem | None = None
    policy: Policy = field(default_factory=Policy)
    # If so, a solution that builds at import, or seems to build nothing, isn't constructed.
    only_fill_cache: bool = False
    constants: Mapping[str, Any] = field(default_factory=dict)
    # Whether it will run on a real GPU. Triton's kernels are compiled only then.
    is_for_gpu: bool = True
