"""A result's speedup over all of a problem's cases, each counted as often as a program makes its call."""

from collections.abc import Callable
from typing import NamedTuple

from harness.results.schema import Result
from harness.spec.problem import Problem


class WeightedSpeedup(NamedTuple):
    ratio: float
    low: float
    high: float


def weighted_speedup(problem: Problem, result: Result) -> WeightedSpeedup | None:
    """Return None if it wasn't timed. Without `calls` in the problem, every timed case counts once."""
    timed = [
        (problem.calls.get(each.case or "", 0) if problem.calls else 1, each.headline)
        for each in result.timings
    ]
    timed = timed if any(calls for calls, _ in timed) else [(1, each) for _, each in timed]
    if not timed:
        return None

    def over_all(speedup: Callable[..., float]) -> float:
        before = [calls * each.reference.median_ms for calls, each in timed]
        return sum(before) / sum(ms / speedup(each) for ms, (_, each) in zip(before, timed, strict=True))

    return WeightedSpeedup(
        over_all(lambda each: each.speedup),
        over_all(lambda each: each.interval[0]),
        over_all(lambda each: each.interval[1]),
    )
