"""Chooses the solution of a problem that its stored results prove right and faster."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from harness.errors import HarnessError, UsageError
from harness.results import dependencies
from harness.results.paths import Roots
from harness.results.schema import SOLUTION_FAILURES, Axes, Result
from harness.results.weighting import WeightedSpeedup, weighted_speedup
from harness.spec import catalog
from harness.spec.formats import load_solution
from harness.spec.problem import Problem
from harness.spec.solution import Solution
from harness.spec.tuning import tuned
from harness.targets.base import Target


class NotAppliedError(HarnessError):
    """The message says why."""


@dataclass(frozen=True)
class Proven:
    solution: Solution
    speedup: WeightedSpeedup
    has_gradients: bool
    probed_axes: list[Axes]


def best_proven(problem: Problem, results: Sequence[Result], target: Target) -> Proven:
    """Raise NotAppliedError if there is none."""
    if problem.limits.overwrites or problem.limits.reuses_output:
        raise NotAppliedError("Its limits let a solution overwrite tensors that a model may still need.")
    own = [each for each in results if each.problem and each.problem.name == problem.name]
    found, reasons = [], []
    for path in catalog.solution_paths(problem):
        try:
            for solution in _versions(load_solution(path), own):
                try:
                    found.append(_proof(problem, solution, own, target))
                except NotAppliedError as reason:
                    reasons.append(f"{path.name} {reason}")
        except UsageError as error:
            reasons.append(str(error))
    if not found:
        raise NotAppliedError(" ".join(dict.fromkeys(reasons)) or "It has no solution.")
    return max(found, key=lambda each: each.speedup.ratio)


def _versions(solution: Solution, results: Sequence[Result]) -> Iterator[Solution]:
    """Yield it as it is, and with the values of each tuning that it has won."""
    yield solution
    winners = {json.dumps(each.settings["tuned"]) for each in results if each.settings.get("is_winner")}
    for values in map(json.loads, sorted(winners)):
        # JSON has made lists of any tuples.
        for form in (
            values,
            {name: tuple(each) if isinstance(each, list) else each for name, each in values.items()},
        ):
            try:
                yield tuned(solution, form)
            except UsageError:
                break


def _proof(problem: Problem, solution: Solution, results: Sequence[Result], target: Target) -> Proven:
    present = [each for each in results if _is_of(each, problem, solution)]
    if not present:
        raise NotAppliedError("has no result for its present source and problem. Judge it under `release`.")
    release = catalog.find_policy("release")
    here = [
        each
        for each in present
        if [(each.device or {}).get(key) for key in ("type", "name")] == [target.type, target.name]
    ]
    usual = [
        each
        for each in here
        if each.settings.get("precision") == release.precision and not each.settings.get("constants")
    ]
    runs = sorted(
        (each for each in usual if each.policy and each.policy.hash == release.hash),
        key=lambda each: each.time or "",
    )
    # One wrong answer outweighs any number of right ones.
    for each in runs:
        if each.status in ("incorrect", "invalid") or (each is runs[-1] and each.status in SOLUTION_FAILURES):
            raise NotAppliedError(f"failed `release`: {each.findings[0].message.partition(chr(10))[0]}")
    whole = [each for each in runs if each.status == "pass" and _covers(each, problem)]
    # A configuration's first result was chosen for being fast.
    whole = [each for each in whole if "tuned" not in each.settings or each.settings.get("is_winner")]
    if not (whole and (speedup := weighted_speedup(problem, whole[-1]))):
        raise NotAppliedError(f"hasn't passed `release` in every case on this {target.name}.")
    if speedup.low <= 1:
        raise NotAppliedError(
            f"isn't shown to be faster: {speedup.ratio:.2f}x, from {speedup.low:.2f} to {speedup.high:.2f}."
        )
    return Proven(solution, speedup, bool(whole[-1].settings.get("backward")), whole[-1].probed_axes)


def _is_of(result: Result, problem: Problem, solution: Solution) -> bool:
    reads, roots = result.dependencies or {}, Roots.of(problem, solution)
    return bool(
        result.problem
        and result.solution
        and (result.problem.hash, result.solution.hash)
        == (problem.hash, dependencies.combined_hash(solution.hash, reads))
        and dependencies.are_current({str(roots.resolved(path)): known for path, known in reads.items()})
    )


def _covers(result: Result, problem: Problem) -> bool:
    checked = {result.settings.get("case"), *result.settings.get("further_cases", ())}
    return checked >= problem.cases.keys() and {each.case for each in result.timings} >= problem.calls.keys()
