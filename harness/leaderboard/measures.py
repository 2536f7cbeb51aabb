"""A run's speedup by each clock, in each phase and over each baseline."""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, NamedTuple

from harness.results.schema import Result, Verdict
from harness.results.scores import credited, geometric_mean, is_noisy, share_of_limit
from harness.timing.statistics import Speedup

CHOICES = {
    "clock": ("call", "device"),
    "phase": ("forward", "backward"),
    "baseline": ("eager", "compile", "best"),
}


class View(NamedTuple):
    """One way to look at a timing."""

    clock: str = "call"
    phase: str = "forward"
    baseline: str = "eager"
    # The first timed case has the empty name.
    case: str = ""


USUAL_VIEW = View()


class Measure(NamedTuple):
    speedup: float
    low: float
    high: float
    verdict: Verdict
    solution_ms: float
    baseline_ms: float
    # Its share of the device's measured bandwidth or FLOP/s, whichever is greater.
    share_of_limit: float | None
    # Whether a noisy run has been counted at the low end of its interval.
    is_lowered: bool


@dataclass
class Run:
    result: Result

    @functools.cached_property
    def measures(self) -> dict[View, Measure]:
        first, found = self.result.timing, {}
        timings = (self.result.timings or [first]) if first and self.result.status == "pass" else []
        for timing in timings:
            case = "" if first and timing.case == first.case else timing.case or ""
            compiled, share = timing.against.get("compile"), share_of_limit(max(timing.ceiling_shares))
            clocks = ("call", timing, compiled), ("device", timing.device, compiled and compiled.device)
            for clock, eager, rival in clocks:
                if not eager:
                    continue
                baselines: dict[str, Any] = {"eager": eager}
                if rival:
                    baselines |= {"compile": rival, "best": min(eager, rival, key=attrgetter("speedup"))}
                for name, each in baselines.items():
                    times = eager.solution.median_ms, each.reference.median_ms
                    noisy = is_noisy(each.speedup, each.interval)
                    measure = _measure(_believed(each.speedup, each.interval), *times, share, noisy)
                    found[View(clock, timing.phase, name, case)] = measure
        return found


def _measure(
    speedup: Speedup, solution_ms: float, baseline_ms: float, share: float | None, is_lowered: bool
) -> Measure:
    return Measure(
        speedup.ratio, *speedup.interval, speedup.verdict, solution_ms, baseline_ms, share, is_lowered
    )


def _believed(speedup: float, interval: tuple[float, float]) -> Speedup:
    """A noisy run stands at the low end of its interval, so that it can't lead or tie by luck."""
    low = credited(speedup, interval)
    return Speedup(low, (low, max(low, min(1, interval[1]))) if is_noisy(speedup, interval) else interval)


def mean_speedup(measures: Sequence[Measure]) -> Speedup:
    """More runs don't narrow the interval: part of it is a bias that they may share."""
    columns = zip(*(each[:3] for each in measures), strict=True)
    ratio, low, high = (geometric_mean(each) or 1.0 for each in columns)
    return Speedup(ratio, (low, high))


def pooled(runs: Sequence[Run]) -> dict[View, Measure]:
    """Combine runs of one source, in every view that any of them has."""
    if len(runs) == 1:
        return runs[0].measures
    combined = {}
    for view in dict.fromkeys(view for run in runs for view in run.measures):
        measures = [run.measures[view] for run in runs if view in run.measures]
        shares = [each.share_of_limit for each in measures if each.share_of_limit]
        combined[view] = _measure(
            mean_speedup(measures),
            statistics.median(each.solution_ms for each in measures),
            statistics.median(each.baseline_ms for each in measures),
            statistics.median(shares) if shares else None,
            any(each.is_lowered for each in measures),
        )
    return combined
