"""Formats a leaderboard as terminal tables, Markdown, CSV and JSON."""

import csv
import dataclasses
import io
import json
from collections.abc import Iterator, Sequence

from rich.console import Console

from harness.leaderboard.boards import Board, Standing, Table
from harness.leaderboard.entries import Entry
from harness.report import terminal
from harness.report.text import csv_cell, markdown_cell, markdown_table
from harness.results.schema import to_json_value

SHOWN_THRESHOLDS = ("1", "1.5", "2")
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


def _codes(entry: Entry) -> list[str]:
    return [each.code for each in entry.findings if each.severity != "note"]


def _sections(board: Board) -> Iterator[tuple[list[str], list[list[str]]]]:
    yield (
        ["rank", "author", "passed", "geometric mean", *(f"fast_{p}" for p in SHOWN_THRESHOLDS), "notes"],
        [
            [
                rank_label(row),
                row.author,
                f"{row.passed} of {row.passed + row.failed + row.missing}",
                ratio_label(row.geometric_mean, row.interval),
                *(f"{row.fast_p[p]:.0%}" for p in SHOWN_THRESHOLDS),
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
                entry.verdict or entry.status,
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


def show(out: Console, boards: Sequence[Board]) -> None:
    for board in boards:
        out.print(terminal.plain(board.title, "bold"))
        for headers, rows in _sections(board):
            out.print(terminal.table(headers, [[" ".join(cell.split()) for cell in row] for row in rows]), "")


def as_markdown(boards: Sequence[Board]) -> str:
    return "\n".join(
        "\n".join(
            [
                f"## {markdown_cell(board.title)}\n",
                *(markdown_table(*section) for section in _sections(board)),
            ]
        )
        for board in boards
    )


def as_csv(boards: Sequence[Board]) -> str:
    """Return a row for each author on each problem."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(
        ["device", "policy", "precision", "problem", "version", *_CSV_FIELDS, "low", "high", "findings"]
    )
    for board in boards:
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


def as_json(boards: Sequence[Board]) -> str:
    return json.dumps(to_json_value({"boards": [dataclasses.asdict(board) for board in boards]})) + "\n"
