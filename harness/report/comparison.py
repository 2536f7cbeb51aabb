"""Formats a comparison for a terminal, as Markdown and as JSON."""

import json
from collections import Counter
from collections.abc import Sequence

from rich.console import Console

from harness.leaderboard.comparison import Row
from harness.leaderboard.entries import Entry
from harness.report import terminal
from harness.report.boards import public_fields, ratio_label
from harness.report.text import counted, markdown_cell, markdown_table
from harness.results.schema import to_json_value
from harness.results.scores import geometric_mean

Names = tuple[str, str]


def _summary(names: Names, rows: Sequence[Row], unjudged: int) -> list[str]:
    counts, ratios = Counter[str](row.outcome for row in rows), [row.ratio for row in rows if row.ratio]
    scored = [
        f"{counts[one]} {one if counts[one] == 1 else many}"
        for one, many in (("win", "wins"), ("loss", "losses"), ("tie", "ties"))
    ]
    others = [
        f"{count} {outcome}" for outcome, count in counts.items() if outcome not in ("win", "loss", "tie")
    ]
    lines = [f"{names[1]} (B) against {names[0]} (A): {', '.join([*scored, *others])}."]
    if mean := geometric_mean(ratios):
        lines.append(
            f"B's speedups are {mean:.2f}x A's, as a geometric mean over the"
            f" {counted(len(ratios), 'problem')} that both were timed on."
        )
    lone = [{row.problem for row in rows if not getattr(row, side)} for side in ("before", "after")]
    if lone[0] & lone[1] or counts["not counted"]:
        lines.append(
            "Some problems aren't compared, since their device, policy, precision or version differs."
        )
    return lines + [f"Left out for having no verdict: {counted(unjudged, 'result')}."] * bool(unjudged)


def _cell(entry: Entry | None) -> str:
    if entry is None:
        return ""
    causes = [each.code for each in entry.findings if each.severity == "error"][:1]
    words = ratio_label(entry.speedup, entry.interval) or ": ".join([entry.status, *causes])
    return words + ", no kernel of its own" * (entry.own_kernel is False)


def _is_unearned(row: Row) -> bool:
    return row.outcome in ("win", "newly passes") and bool(row.after and row.after.own_kernel is False)


def _table(rows: Sequence[Row]) -> tuple[list[str], list[list[str]]]:
    has_devices = len({row.device for row in rows}) > 1
    return ["problem", "A", "B", "B over A", "outcome"], [
        [
            ", ".join(filter(None, (row.problem, row.version, row.author, row.device * has_devices))),
            _cell(row.before),
            _cell(row.after),
            f"{row.ratio:.2f}x" if row.ratio else "",
            row.outcome + ", with no kernel of its own" * _is_unearned(row),
        ]
        for row in rows
    ]


def show(out: Console, names: Names, rows: Sequence[Row], unjudged: int) -> None:
    headers, cells = _table(rows)
    out.print(terminal.table(headers, [[" ".join(cell.split()) for cell in row] for row in cells]), "")
    for line in _summary(names, rows, unjudged):
        out.print(terminal.plain(line, "bold"))


def as_markdown(names: Names, rows: Sequence[Row], unjudged: int) -> str:
    return "\n\n".join([*map(markdown_cell, _summary(names, rows, unjudged)), markdown_table(*_table(rows))])


def as_json(names: Names, rows: Sequence[Row], unjudged: int) -> str:
    problems = [{**public_fields(row), "ratio": row.ratio, "outcome": row.outcome} for row in rows]
    record = {"a": names[0], "b": names[1], "unjudged": unjudged, "problems": problems}
    return json.dumps(to_json_value(record)) + "\n"
