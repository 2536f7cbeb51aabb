"""Formats a leaderboard as terminal tables, Markdown, CSV and JSON."""

import csv
import dataclasses
import io
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from rich.console import Console

from harness.errors import listed
from harness.leaderboard.boards import Board, Table
from harness.leaderboard.entries import Entry
from harness.leaderboard.measures import CHOICES, USUAL_VIEW, View
from harness.leaderboard.ranking import Standing
from harness.leaderboard.reading import Leaderboard
from harness.report import terminal
from harness.report.text import counted, csv_cell, markdown_cell, markdown_table
from harness.results.schema import to_json_value

_SHOWN_THRESHOLDS = ("1", "1.5", "2")
# A terminal takes a millisecond to lay out a row.
_MAX_SHOWN_ROWS, _EXAMPLE_CHARS = 1000, 100
_NO_VERDICT = {"pass": "pass, not timed"}
Section = tuple[list[str], list[list[str]]]
_CSV_FIELDS = (
    "rank",
    "tied",
    "author",
    "status",
    "speedup",
    "verdict",
    "median_ms",
    "share_of_limit",
    "own_kernel",
    "runs",
)


def rank_label(row: Entry | Standing) -> str:
    return "" if row.rank is None else f"{row.rank}{'=' * row.tied}"


def ratio_label(ratio: float | None, interval: tuple[float, float] | None) -> str:
    return f"{ratio:.2f}x ({interval[0]:.2f} to {interval[1]:.2f})" if ratio and interval else ""


def table_title(table: Table) -> str:
    return (
        table.problem
        + f" [{table.version}]" * bool(table.version)
        + ", not counted overall" * (not table.counts)
    )


def _percent(share: float | None) -> str:
    return "" if share is None else f"{share:.0%}"


def lead_of(standings: Sequence[Standing]) -> str:
    """Say who leads, and by how much."""
    if len(standings) < 2 or not standings[0].passed:
        return ""
    first, second = standings[:2]
    if first.tied:
        return f"{listed((each.author for each in standings if each.rank == 1), 3)} share the lead."
    if first.passed > second.passed:
        margin = f"by {counted(first.passed - second.passed, 'more problem')} passed"
    elif first.geometric_mean and second.geometric_mean:
        margin = f"with {first.geometric_mean / second.geometric_mean:.2f} times the mean speedup"
    else:
        margin = "which passed as many problems and wasn't timed"
    return f"{first.author} leads {second.author}, {margin}."


def view_title(view: View) -> str:
    """Name the choices that aren't the usual ones."""
    choices = zip(view._fields, view, USUAL_VIEW, strict=True)
    return "".join(f", {name} {value}" for name, value, usual in choices if value != usual)


def _codes(entry: Entry) -> list[str]:
    return [each.code for each in entry.findings if each.severity != "note"]


def _sections(board: Board) -> Iterator[Section]:
    fast = [f"fast_{p}" for p in _SHOWN_THRESHOLDS]
    yield (
        ["rank", "author", "passed", "geometric mean", *fast, "survive probes", "notes"],
        [
            [
                rank_label(row),
                row.author,
                f"{row.passed} of {row.passed + row.failed + row.missing}",
                f"{ratio_label(row.geometric_mean, row.interval)} over {row.timed}"
                if row.timed
                else "not timed" * bool(row.passed),
                *(_percent(row.fast_p[p]) for p in _SHOWN_THRESHOLDS),
                _percent(row.survive_probes),
                standing_notes(row),
            ]
            for row in board.standings
        ],
    )
    yield (
        ["problem", "rank", "author", "verdict", "speedup", "of limit", "notes"],
        [
            [
                "" if position else table_title(table),
                rank_label(entry),
                entry.author,
                "no own kernel"
                if entry.own_kernel is False
                else entry.verdict or _NO_VERDICT.get(entry.status, entry.status),
                ratio_label(entry.speedup, entry.interval),
                f"{entry.share_of_limit:.0%}" if entry.share_of_limit else "",
                ", ".join(dict.fromkeys(["no_custom_kernel"] * (entry.own_kernel is False) + _codes(entry))),
            ]
            for table in board.tables
            for position, entry in enumerate(table.entries)
        ],
    )


def standing_notes(row: Standing) -> str:
    counts = {
        "failed": row.failed,
        "missing": row.missing,
        "without a kernel of its own": row.without_own_kernel,
    }
    return ", ".join(f"{count} {what}" for what, count in counts.items() if count)


def omission_counts(leaderboard: Leaderboard) -> str:
    counts = Counter(each.reason for each in leaderboard.omissions)
    return (
        f"Not counted: {', '.join(f'{count} {reason}' for reason, count in counts.items())}."
        if counts
        else ""
    )


def _omissions(leaderboard: Leaderboard) -> Section:
    """Count them by author, so that one with no verdict at all still shows."""
    groups = Counter((each.author, each.reason) for each in leaderboard.omissions)
    example = {(each.author, each.reason): each.detail for each in leaderboard.omissions}
    rows = [[*key, str(count), example[key][:_EXAMPLE_CHARS]] for key, count in sorted(groups.items())]
    return ["author", "reason", "results", "for example"], rows


def show(out: Console, leaderboard: Leaderboard) -> None:
    def print_section(headers: list[str], rows: list[list[str]]) -> None:
        out.print(terminal.table(headers, [[" ".join(cell.split()) for cell in row] for row in rows]), "")

    for board in leaderboard.boards:
        out.print(terminal.plain(board.title + view_title(leaderboard.view), "bold"))
        if lead := lead_of(board.standings):
            out.print(terminal.plain(" ".join(lead.split())))
        if (count := sum(len(table.entries) for table in board.tables)) <= _MAX_SHOWN_ROWS:
            for section in _sections(board):
                print_section(*section)
        else:
            headers, rows = next(_sections(board))
            print_section(headers, rows[:_MAX_SHOWN_ROWS])
            out.print(f"Its {count:,} entries are too many to show here. Pass --html, --markdown or --csv.\n")
    if counts := omission_counts(leaderboard):
        out.print(terminal.plain(counts, "bold"))
        headers, rows = _omissions(leaderboard)
        print_section(headers, rows[:_MAX_SHOWN_ROWS])


def as_markdown(leaderboard: Leaderboard) -> str:
    parts = []
    for board in leaderboard.boards:
        parts.append(f"## {markdown_cell(board.title + view_title(leaderboard.view))}\n")
        parts += [markdown_table(*each) for each in _sections(board)]
    if counts := omission_counts(leaderboard):
        parts += [f"## {counts.removesuffix('.')}\n", markdown_table(*_omissions(leaderboard))]
    return "\n".join(parts)


def as_csv(leaderboard: Leaderboard) -> str:
    """Return a row for each author on each problem."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        ["device", "policy", "precision", "problem", "version", *_CSV_FIELDS, "low", "high", "findings"]
    )
    for board in leaderboard.boards:
        for table in board.tables:
            for entry in table.entries:
                place = board.device, board.policy, board.precision, table.problem, table.version
                values = (getattr(entry, name) for name in _CSV_FIELDS)
                writer.writerow(
                    map(
                        csv_cell,
                        (*place, *values, *(entry.interval or (None, None)), " ".join(_codes(entry))),
                    )
                )
    return text.getvalue()


def public_fields(value: Any) -> Any:
    """Convert dataclasses to what JSON can hold, without the fields that their repr leaves out."""
    if isinstance(value, View):
        return {name: getattr(value, name) for name in CHOICES}
    if dataclasses.is_dataclass(value):
        return {
            each.name: public_fields(getattr(value, each.name))
            for each in dataclasses.fields(value)
            if each.repr
        }
    return list(map(public_fields, value)) if isinstance(value, list) else value


def as_json(leaderboard: Leaderboard) -> str:
    return json.dumps(to_json_value(public_fields(leaderboard))) + "\n"
