"""Compares two sets of results, problem by problem."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from harness.leaderboard.boards import Board, Table, grouped, identity_of
from harness.leaderboard.entries import Entry, entry_from
from harness.leaderboard.measures import USUAL_VIEW, View
from harness.results.schema import JUDGED, Result

# What became of a problem, going from A to B. They are listed in the order in which they are shown.
Outcome = Literal[
    "newly fails",
    "loss",
    "win",
    "newly passes",
    "tie",
    "not timed",
    "both fail",
    "only in A",
    "only in B",
    "not counted",
]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class Row:
    problem: str
    # Empty unless a side has several authors.
    author: str
    device: str
    board: str
    version: str
    # Whether the standings count this version of the problem.
    counts: bool
    before: Entry | None
    after: Entry | None

    @property
    def ratio(self) -> float | None:
        before, after = (each and each.speedup for each in (self.before, self.after))
        return after / before if before and after and self.counts else None

    @property
    def outcome(self) -> Outcome:
        before, after = self.before, self.after
        if not self.counts:
            return "not counted"
        if not (before and after):
            return "only in A" if before else "only in B"
        if before.status != "pass":
            return "newly passes" if after.status == "pass" else "both fail"
        if after.status != "pass":
            return "newly fails"
        if not (before.interval and after.interval):
            return "not timed"
        return (
            "win"
            if after.interval[0] > before.interval[1]
            else "loss"
            if after.interval[1] < before.interval[0]
            else "tie"
        )


def compare(
    boards: Sequence[Board], before: Sequence[Result], after: Sequence[Result], view: View = USUAL_VIEW
) -> list[Row]:
    """Set two sides against each other within each table of the boards, which must hold their results."""
    by_author = any(
        len({each.author for each in side if each.status in JUDGED}) > 1 for side in (before, after)
    )
    # A board keeps one of a run's copies, and each side may have its own.
    sides = [set(map(identity_of, side)) for side in (before, after)]

    def rows_of(board: Board, table: Table) -> Iterator[Row]:
        first, second = (
            {
                author: entry_from(runs[-1].result.author or "", runs).seen_in(view)
                for author, runs in grouped(
                    (run for run in table.runs if identity_of(run.result) in side),
                    lambda result: (result.author or "") * by_author,
                ).items()
            }
            for side in sides
        )
        place = board.device, board.title, table.version, table.counts
        return (
            Row(table.problem, each, *place, first.get(each), second.get(each)) for each in first | second
        )

    rows = [row for board in boards for table in board.tables for row in rows_of(board, table)]
    return sorted(rows, key=lambda row: (OUTCOMES.index(row.outcome), row.problem, row.author))
