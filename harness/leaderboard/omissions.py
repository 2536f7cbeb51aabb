"""Lists every result that doesn't count in the standings, with its reason."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from harness.leaderboard.boards import Board, problem_name
from harness.results.schema import JUDGED, Result

Reason = Literal["not run", "superseded", "other version", "copy", "damaged"]
_DETAIL_CHARS = 300


@dataclass
class Omission:
    reason: Reason
    problem: str
    author: str
    detail: str
    result: Result | None = field(default=None, repr=False)
    # The run that stands in a superseded one's place.
    replacement: Result | None = field(default=None, repr=False)


def omissions_of(results: Iterable[Result], boards: Sequence[Board]) -> Iterator[Omission]:
    every_table = [table for board in boards for table in board.tables]
    tables = {id(run.result): table for table in every_table for run in table.runs}
    entries = {(id(table), entry.author): entry for table in every_table for entry in table.entries}
    latest = {id(run.result) for entry in entries.values() for run in entry.members}
    for result in results:
        reason: Reason
        replacement = None
        if not (result.device and result.status in JUDGED):
            cause = result.findings[0].message[:_DETAIL_CHARS] if result.findings else "It has no device."
            reason, detail = "not run", f"{result.status}: {cause}"
        elif not (table := tables.get(id(result))):
            reason, detail = "copy", "Another file holds the same run."
        elif not table.counts:
            reason, detail = "other version", f"The standings count another version than {table.version}."
        elif id(result) not in latest:
            replacement = entries[id(table), result.author or ""].shown
            is_outdone = result.search and result.search == replacement.search
            reason, detail = "superseded", f"Its author has a {'better' if is_outdone else 'later'} source."
        else:
            continue
        yield Omission(reason, problem_name(result), result.author or "", detail, result, replacement)
