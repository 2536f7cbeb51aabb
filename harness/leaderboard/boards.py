"""Makes a board for each device, policy and precision, since results compare only within one."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from harness.leaderboard.entries import Entry, entry_from, pool
from harness.results import migrations, scores
from harness.results.schema import JUDGED, Result
from harness.spec.problem import MAIN_CASE
from harness.timing.statistics import Speedup

Key = TypeVar("Key", bound=Hashable)


@dataclass
class Table:
    problem: str
    # Empty where the problem has one version on its board.
    version: str
    # Only one version of a problem counts overall.
    counts: bool
    entries: list[Entry]
    # Every verdict on it, with the oldest first.
    results: Sequence[Result] = field(default=(), repr=False)


@dataclass
class Standing:
    author: str
    passed: int
    failed: int
    missing: int
    without_own_kernel: int
    fast_p: dict[str, float]
    # Over the problems that it passed.
    geometric_mean: float | None
    interval: tuple[float, float] | None
    rank: int | None = None
    tied: bool = False


@dataclass
class Board:
    device: str
    policy: str
    precision: str
    standings: list[Standing]
    tables: list[Table]

    @property
    def title(self) -> str:
        return f"{self.device}, {self.policy}, {self.precision}"


def boards_from(results: Iterable[Result]) -> list[Board]:
    verdicts = [each for each in results if each.device and each.status in JUDGED]
    migrations.update_policy_hashes(verdicts)
    # A copy of a file is not another run.
    distinct = {
        (each.time, each.seed, each.author, each.solution, each.problem, each.status, repr(each.device)): each
        for each in verdicts
    }
    groups = grouped(sorted(distinct.values(), key=lambda result: result.time or ""), conditions_of)
    versions = Counter(name for name, _ in {policy for _, policy, _ in groups})
    boards = []
    for (device, (policy, digest), precision), members in sorted(groups.items()):
        tables = [
            table for _, runs in sorted(grouped(members, _problem_name).items()) for table in _tables(runs)
        ]
        label = f"{policy} ({digest[:8]})" if versions[policy] > 1 else policy
        boards.append(Board(device, label, precision, _standings(tables), tables))
    return sorted(boards, key=lambda board: -sum(len(table.entries) for table in board.tables))


def grouped(results: Iterable[Result], key: Callable[[Result], Key]) -> dict[Key, list[Result]]:
    groups = defaultdict(list)
    for result in results:
        groups[key(result)].append(result)
    return groups


def conditions_of(result: Result) -> tuple[str, tuple[str, str], str]:
    assert result.device and result.policy
    cores = result.device.get("cores")
    device = str(result.device.get("name")) + f" ({cores} core{'s' * (cores != 1)})" * bool(cores)
    return device, (result.policy.name, result.policy.hash), str(result.settings.get("precision"))


def _problem_name(result: Result) -> str:
    return result.problem.name if result.problem else ""


def version_of(result: Result) -> tuple[str, str]:
    """Return the problem's hash, and how the run's settings differ from the defaults."""
    assert result.problem
    settings = result.settings
    differences = [
        f"case {settings['case']}" if settings.get("case", MAIN_CASE) != MAIN_CASE else "",
        json.dumps(settings["constants"], sort_keys=True) if settings.get("constants") else "",
        "with further cases" if settings.get("further_cases") else "",
        "with gradients" if settings.get("backward") else "",
    ]
    return result.problem.hash, ", ".join(filter(None, differences))


def _tables(results: list[Result]) -> list[Table]:
    """Return a table for each version of a problem.

    The version that most authors ran comes first. Ties go to the most thorough, and then to the newest.
    """

    def weight(runs: list[Result]) -> tuple[object, ...]:
        settings = runs[0].settings
        return (
            len({run.author for run in runs}),
            not settings.get("constants"),
            bool(settings.get("further_cases")),
            runs[0].time or "",
        )

    versions = sorted(grouped(results, version_of).items(), key=lambda item: weight(item[1]), reverse=True)
    tables: list[Table] = []
    for (digest, differences), runs in versions:
        entries = [entry_from(*item) for item in sorted(grouped(runs, lambda run: run.author or "").items())]
        entries.sort(key=lambda entry: (entry.status != "pass", -(entry.speedup or 0)))
        _rank([(entry, 0) for entry in entries if entry.status == "pass"])
        label = (
            f"{digest[:8]} {differences}".strip()
            if len(versions) > 1 or runs[0].settings.get("constants")
            else ""
        )
        tables.append(Table(_problem_name(runs[0]), label, not tables, entries, runs))
    return tables


def _standings(tables: Sequence[Table]) -> list[Standing]:
    counted = [table for table in tables if table.counts]
    by_author: dict[str, list[Entry]] = {entry.author: [] for table in tables for entry in table.entries}
    for entry in (entry for table in counted for entry in table.entries):
        by_author[entry.author].append(entry)
    standings = [_standing(author, entries, len(counted)) for author, entries in sorted(by_author.items())]
    standings.sort(key=lambda standing: (-standing.passed, -(standing.geometric_mean or 0)))
    _rank([(standing, standing.passed) for standing in standings])
    return standings


def _standing(author: str, entries: list[Entry], problems: int) -> Standing:
    passes = [entry for entry in entries if entry.status == "pass"]
    speedups = [
        Speedup(entry.speedup, entry.interval) for entry in passes if entry.speedup and entry.interval
    ]
    pooled = pool(speedups) if speedups else None
    fast = {
        p: sum(scores.is_fast(each.ratio, each.verdict, p) for each in speedups) if p else len(passes)
        for p in scores.THRESHOLDS
    }
    return Standing(
        author=author,
        passed=len(passes),
        failed=len(entries) - len(passes),
        missing=problems - len(entries),
        without_own_kernel=sum(entry.own_kernel is False for entry in passes),
        fast_p={f"{p:g}": count / problems for p, count in fast.items()},
        geometric_mean=pooled.ratio if pooled else None,
        interval=pooled.interval if pooled else None,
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
