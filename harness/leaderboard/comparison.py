"""Compares two sets of results, problem by problem."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from harness.leaderboard.boards import conditions_of, grouped, version_of
from harness.leaderboard.entries import Entry, entry_from
from harness.results import migrations
from harness.results.schema import JUDGED, Result

# What became of a problem, going from A to B. They are listed in the order in which they are shown.
Outcome = Literal["newly fails", "loss", "win", "newly passes", "tie", "both fail", "only in A", "only in B"]
OUTCOMES: tuple[Outcome, ...] = get_args(Outcome)


@dataclass(frozen=True)
class Row:
    problem: str
    # Empty unless a side has several authors.
    author: str
    device: str
    before: Entry | None
    after: Entry | None

    @property
    def ratio(self) -> float | None:
        before, after = (each and each.speedup for each in (self.before, self.after))
        return after / before if before and after else None

    @property
    def outcome(self) -> Outcome:
        before, after = self.before, self.after
        if not (before and after):
            return "only in A" if before else "only in B"
        if before.status != "pass":
            return "newly passes" if after.status == "pass" else "both fail"
        if after.status != "pass":
            return "newly fails"
        if not (before.interval and after.interval):
            return "tie"
        return (
            "win"
            if after.interval[0] > before.interval[1]
            else "loss"
            if after.interval[1] < before.interval[0]
            else "tie"
        )


def compare(before: Sequence[Result], after: Sequence[Result]) -> list[Row]:
    """Only results of one device, policy, precision and version of a problem are set against each other."""
    migrations.update_policy_hashes([*before, *after])
    by_author = any(len({each.author for each in side}) > 1 for side in (before, after))

    def key(result: Result) -> tuple[str, str, str, Hashable]:
        author, conditions = (result.author or "") * by_author, conditions_of(result)
        return (
            result.problem.name if result.problem else "",
            author,
            conditions[0],
            (conditions, version_of(result)),
        )

    def entries(side: Sequence[Result]) -> dict[tuple[str, str, str, Hashable], Entry]:
        verdicts = sorted(
            (each for each in side if each.device and each.status in JUDGED), key=lambda each: each.time or ""
        )
        return {
            place: entry_from(runs[-1].author or "", runs) for place, runs in grouped(verdicts, key).items()
        }

    first, second = entries(before), entries(after)
    rows = [Row(*place[:3], first.get(place), second.get(place)) for place in first | second]
    return sorted(rows, key=lambda row: (OUTCOMES.index(row.outcome), row.problem, row.author))
