"""Makes a board for each device, policy and precision, since results compare only within one."""

import dataclasses
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from harness.errors import unknown_name
from harness.leaderboard import ranking
from harness.leaderboard.entries import Entry, entry_from
from harness.leaderboard.measures import USUAL_VIEW, Run, View
from harness.leaderboard.ranking import Standing
from harness.results import migrations
from harness.results.schema import JUDGED, Result
from harness.spec.problem import MAIN_CASE

Key = TypeVar("Key", bound=Hashable)
_LEVEL = re.compile(r"(?i)(?<![a-z])level[_ ]?(\d+)")


@dataclass
class Table:
    problem: str
    # Empty where the problem has one version on its board.
    version: str
    # Only one version of a problem counts overall.
    counts: bool
    # KernelBench's level, or empty.
    level: str
    entries: list[Entry]
    # Every verdict on it, with the oldest first.
    runs: Sequence[Run] = field(repr=False)
    fastest: list[str] = field(default_factory=list)

    def seen_in(self, view: View) -> "Table":
        entries = ranking.ranked_entries(each.seen_in(view) for each in self.entries)
        return dataclasses.replace(self, entries=entries, fastest=ranking.fastest(entries))


@dataclass
class Board:
    device: str
    policy: str
    precision: str
    tables: list[Table]
    standings: list[Standing] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.device}, {self.policy}, {self.precision}"

    @property
    def counted(self) -> list[list[Entry]]:
        """The entries of each problem that counts."""
        return [table.entries for table in self.tables if table.counts]

    def seen_in(self, view: View) -> "Board":
        return self._with([each.seen_in(view) for each in self.tables])

    def at_level(self, level: str) -> "Board":
        return self._with([each for each in self.tables if each.level == level]) if level else self

    def _with(self, tables: list[Table]) -> "Board":
        board = dataclasses.replace(self, tables=tables)
        authors = {entry.author for table in tables for entry in table.entries}
        board.standings = ranking.standings_of(authors, board.counted)
        return board


def boards_from(results: Iterable[Result], view: View = USUAL_VIEW) -> list[Board]:
    verdicts = [each for each in results if each.device and each.status in JUDGED]
    migrations.update_policy_hashes(verdicts)
    distinct = {identity_of(each): each for each in verdicts}
    in_order = map(Run, sorted(distinct.values(), key=lambda result: result.time or ""))
    groups = grouped(in_order, conditions_of)
    versions = Counter(name for name, _ in {policy for _, policy, _ in groups})
    boards = []
    for (device, (policy, digest), precision), members in sorted(groups.items()):
        tables = [
            table for _, runs in sorted(grouped(members, problem_name).items()) for table in _tables(runs)
        ]
        label = f"{policy} ({digest[:8]})" if versions[policy] > 1 else policy
        boards.append(Board(device, label, precision, tables).seen_in(view))
    return sorted(boards, key=lambda board: -sum(len(table.entries) for table in board.tables))


def at_level(boards: Sequence[Board], level: str) -> list[Board]:
    """Keep the problems of one level, if one is given. Raise UsageError if no board has it."""
    levels = {table.level for board in boards for table in board.tables}
    if level and boards and level not in levels:
        raise unknown_name("level", level, levels - {""})
    return [kept for board in boards if (kept := board.at_level(level)).tables]


def grouped(runs: Iterable[Run], key: Callable[[Result], Key]) -> dict[Key, list[Run]]:
    groups = defaultdict(list)
    for run in runs:
        groups[key(run.result)].append(run)
    return groups


def identity_of(result: Result) -> Hashable:
    """A copy of a file is not another run."""
    who = result.author, result.solution, result.problem
    return result.time, result.seed, *who, result.status, repr(result.device)


def conditions_of(result: Result) -> tuple[str, tuple[str, str], str]:
    assert result.device and result.policy
    cores = result.device.get("cores")
    device = str(result.device.get("name")) + f" ({cores} core{'s' * (cores != 1)})" * bool(cores)
    return device, (result.policy.name, result.policy.hash), str(result.settings.get("precision"))


def problem_name(result: Result) -> str:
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


def _tables(of_problem: list[Run]) -> list[Table]:
    """Return a table for each version of a problem.

    The version that most authors ran comes first. Ties go to the most thorough, and then to the newest.
    """

    def weight(runs: list[Run]) -> tuple[object, ...]:
        settings = runs[0].result.settings
        return (
            len({run.result.author for run in runs}),
            not settings.get("constants"),
            bool(settings.get("further_cases")),
            runs[0].result.time or "",
        )

    versions = sorted(grouped(of_problem, version_of).items(), key=lambda item: weight(item[1]), reverse=True)
    tables: list[Table] = []
    for (digest, differences), runs in versions:
        entries = [entry_from(*item) for item in grouped(runs, lambda each: each.author or "").items()]
        is_labelled = len(versions) > 1 or runs[0].result.settings.get("constants")
        label = f"{digest[:8]} {differences}".strip() if is_labelled else ""
        name, level = problem_name(runs[0].result), _level(versions[0][1])
        tables.append(Table(name, label, not tables, level, entries, runs))
    return tables


def _level(runs: Sequence[Run]) -> str:
    for result in (each.result for each in runs[:3]):
        assert result.problem and result.solution
        for text in (result.problem.name, result.problem.path, result.solution.path):
            if found := _LEVEL.findall(text or ""):
                return str(found[-1])
    return ""
