"""Combines all of one author's runs on one problem into an entry."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

from harness.results.schema import Finding, Result, Status, Verdict
from harness.results.scores import credited, geometric_mean, is_noisy, merit, share_of_limit
from harness.timing.statistics import Speedup


@dataclass
class Entry:
    author: str
    status: Status
    source_hash: str
    runs: int
    rank: int | None = None
    tied: bool = False
    speedup: float | None = None
    interval: tuple[float, float] | None = None
    verdict: Verdict | None = None
    median_ms: float | None = None
    # Its share of the device's measured bandwidth or FLOP/s, whichever is greater.
    share_of_limit: float | None = None
    own_kernel: bool | None = None
    findings: list[Finding] = field(default_factory=list)
    # The runs that it is made of. They aren't part of the leaderboard's JSON.
    results: Sequence[Result] = field(default=(), repr=False)


def entry_from(author: str, results: Sequence[Result]) -> Entry:
    """Combine every run of the author's latest source. `results` are verdicts, with the oldest first."""
    search = results[-1].search
    chosen = max((each for each in results if each.search == search), key=merit) if search else results[-1]
    latest = chosen.solution
    assert latest
    runs = [result for result in results if result.solution and result.solution.hash == latest.hash]
    failure = next((run for run in runs if run.status != "pass"), None)
    # The same warning comes with other numbers in each run.
    findings = {each.code: each for run in ([failure] if failure else runs) for each in run.findings}
    entry = Entry(
        author,
        failure.status if failure else "pass",
        latest.hash,
        len(runs),
        findings=[*findings.values()],
        results=runs,
    )
    if failure:
        return entry
    seen = [
        run.custom_kernels.ran for run in runs if run.custom_kernels and run.custom_kernels.ran is not None
    ]
    entry.own_kernel = all(seen) if seen else None
    if timings := [run.timing for run in runs if run.timing]:
        # More runs don't narrow the interval: part of it is a bias that they may share.
        pooled = pool([believed(timing.speedup, timing.interval) for timing in timings])
        entry.speedup, entry.interval, entry.verdict = pooled.ratio, pooled.interval, pooled.verdict
        entry.median_ms = statistics.median(timing.solution.median_ms for timing in timings)
        entry.share_of_limit = share_of_limit(
            statistics.median(max(timing.ceiling_shares) for timing in timings)
        )
    return entry


def believed(speedup: float, interval: tuple[float, float]) -> Speedup:
    """A noisy run stands at the low end of its interval, so that it can't lead or tie by luck."""
    low = credited(speedup, interval)
    return Speedup(low, (low, max(low, min(1, interval[1]))) if is_noisy(speedup, interval) else interval)


def pool(speedups: Sequence[Speedup]) -> Speedup:
    ratio, low, high = (
        geometric_mean(column) or 1.0
        for column in zip(*((each.ratio, *each.interval) for each in speedups), strict=True)
    )
    return Speedup(ratio, (low, high))


class Measure(NamedTuple):
    speedup: float
    low: float
    high: float
    solution_ms: float
    baseline_ms: float


class View(NamedTuple):
    """One way to look at a timing. The first timed case has the empty name."""

    case: str
    phase: str
    # `call` or `device`, and `eager`, `compile` or `best`.
    clock: str
    baseline: str


def measures_of(entry: Entry) -> dict[View, Measure]:
    """Return its speedup in every view that its runs have, pooled as the main one is."""
    found: dict[View, list[Measure]] = defaultdict(list)
    for run in entry.results if entry.status == "pass" else ():
        for timing in run.timings or filter(None, [run.timing]):
            case = "" if run.timing and timing.case == run.timing.case else timing.case or ""
            compiled = timing.against.get("compile")
            for clock, eager, rival in (
                ("call", timing, compiled),
                ("device", timing.device, compiled and compiled.device),
            ):
                if not eager:
                    continue
                baselines: dict[str, Any] = {"eager": eager} | (
                    {"compile": rival, "best": min(eager, rival, key=attrgetter("speedup"))} if rival else {}
                )
                for name, each in baselines.items():
                    speedup = believed(each.speedup, each.interval)
                    measure = Measure(
                        speedup.ratio, *speedup.interval, eager.solution.median_ms, each.reference.median_ms
                    )
                    found[View(case, timing.phase, clock, name)].append(measure)
    return {view: each[0] if len(each) == 1 else _pooled(each) for view, each in found.items()}


def _pooled(measures: Sequence[Measure]) -> Measure:
    pooled = pool([Speedup(each.speedup, (each.low, each.high)) for each in measures])
    solution_ms = statistics.median(each.solution_ms for each in measures)
    return Measure(
        pooled.ratio, *pooled.interval, solution_ms, statistics.median(each.baseline_ms for each in measures)
    )
