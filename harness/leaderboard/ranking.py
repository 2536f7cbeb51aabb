"""Ranks the entries of one problem, and authors over many problems."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from harness.leaderboard.entries import Entry
from harness.leaderboard.measures import mean_speedup
from harness.results import scores


@dataclass
class Standing:
    author: str
    passed: int
    failed: int
    missing: int
    without_own_kernel: int
    # How many of its passes were timed in this view. If none was, there is no share for any p above 0.
    timed: int
    fast_p: dict[str, float | None]
    geometric_mean: float | None
    interval: tuple[float, float] | None
    # How many of its passes were probed, and the share of those that no probe found wrong.
    probed: int
    survive_probes: float | None
    rank: int | None = None
    tied: bool = False


def ranked_entries(entries: Iterable[Entry]) -> list[Entry]:
    ordered = sorted(entries, key=lambda each: (each.status != "pass", -(each.speedup or 0), each.author))
    _rank([(each, 0) for each in ordered if each.status == "pass"])
    return ordered


def fastest(entries: Iterable[Entry]) -> list[str]:
    """Return the author whose own kernel takes the least time, and then any that tie with it.

    A speedup also depends on how long the baseline took in that run.
    """
    timed = [(each.measure, each.author) for each in entries if each.measure and each.own_kernel is not False]
    timed.sort(key=lambda pair: pair[0].solution_ms)
    return [
        author
        for measure, author in timed
        if measure.solution_ms * measure.low / measure.speedup
        <= timed[0][0].solution_ms * timed[0][0].high / timed[0][0].speedup
    ]


def timed_count(problems: Sequence[Sequence[Entry]]) -> int:
    """Count the problems for fast_p. One that was passed, and never timed in this view, says nothing."""
    return sum(
        any(each.measure for each in entries) or all(each.status != "pass" for each in entries)
        for entries in problems
    )


def standings_of(authors: Iterable[str], problems: Sequence[Sequence[Entry]]) -> list[Standing]:
    by_author: dict[str, list[Entry]] = {author: [] for author in sorted(authors)}
    for entry in (each for entries in problems for each in entries):
        by_author[entry.author].append(entry)
    is_timed = any(each.measure for entries in problems for each in entries)
    counts = len(problems), timed_count(problems) * is_timed
    standings = [_standing(author, entries, *counts) for author, entries in by_author.items()]
    standings.sort(key=lambda standing: (-standing.passed, -(standing.geometric_mean or 0)))
    _rank([(standing, standing.passed) for standing in standings])
    return standings


def _standing(author: str, entries: list[Entry], problems: int, timed_problems: int) -> Standing:
    passes = [each for each in entries if each.status == "pass"]
    measures = [each.measure for each in passes if each.measure]
    mean = mean_speedup(measures) if measures else None
    probed = [each.survives_probes for each in passes if each.survives_probes is not None]

    def share(p: float) -> float | None:
        if not p:
            return len(passes) / problems if problems else None
        if not timed_problems or (passes and not measures):
            return None
        return sum(scores.is_fast(each.speedup, each.verdict, p) for each in measures) / timed_problems

    return Standing(
        author=author,
        passed=len(passes),
        failed=len(entries) - len(passes),
        missing=problems - len(entries),
        without_own_kernel=sum(each.own_kernel is False for each in passes),
        timed=len(measures),
        fast_p={f"{p:g}": share(p) for p in scores.THRESHOLDS},
        geometric_mean=mean.ratio if mean else None,
        interval=mean.interval if mean else None,
        probed=len(probed),
        survive_probes=sum(probed) / len(probed) if probed else None,
    )


def _rank(rows: Sequence[tuple[Entry | Standing, int]]) -> None:
    """Set the ranks of sorted rows, each given with its passes. Rows whose intervals overlap are tied."""
    leader: tuple[Entry | Standing, int] | None = None
    for place, (row, passes) in enumerate(rows, 1):
        if (
            leader
            and leader[1] == passes
            and (row.interval or (0, 0))[1] >= (leader[0].interval or (0, 0))[0]
        ):
            row.rank, row.tied, leader[0].tied = leader[0].rank, True, True
        else:
            row.rank, leader = place, (row, passes)
