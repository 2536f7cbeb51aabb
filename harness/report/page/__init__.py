"""Renders a leaderboard as one self-contained HTML page."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
from markupsafe import Markup

from harness.leaderboard.boards import Board
from harness.report import boards as labels
from harness.report.text import printable

_HERE = Path(__file__).parent


@dataclass(frozen=True)
class Axis:
    """A logarithmic scale of speedups from 2**low to 2**high. Positions on it are percentages."""

    low: int
    high: int

    @classmethod
    def of(cls, board: Board) -> "Axis":
        ends = [
            math.log2(end)
            for table in board.tables
            for entry in table.entries
            for end in entry.interval or ()
        ]
        return cls(max(-6, math.floor(min([-1, *ends]))), min(10, math.ceil(max([1, *ends]))))

    def at(self, speedup: float) -> float:
        return round(100 * min(1, max(0, (math.log2(speedup) - self.low) / (self.high - self.low))), 2)

    @property
    def ticks(self) -> list[float]:
        step = 1 + (self.high - self.low) // 8
        return [2.0**power for power in range(self.low, self.high + 1) if power % step == 0]


def _curve(board: Board, author: str, axis: Axis) -> str:
    """Return an SVG path of fast_p over p, in a box of 100 by 100."""
    tables = [table for table in board.tables if table.counts]
    entries = [entry for table in tables for entry in table.entries if entry.author == author]
    # As in the tables, a tie isn't faster.
    speedups = sorted(
        min(entry.speedup, 1) if entry.verdict == "tie" else entry.speedup
        for entry in entries
        if entry.speedup
    )
    heights = [round(100 - 100 * left / len(tables), 2) for left in range(len(speedups), -1, -1)]
    steps = "".join(
        f" H{axis.at(speedup)} V{height}" for speedup, height in zip(speedups, heights[1:], strict=True)
    )
    return f"M0 {heights[0]}{steps} H100"


def as_html(boards: Sequence[Board]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    return environment.get_template("page.html").render(
        boards=boards, labels=labels, axis_of=Axis.of, curve=_curve
    )
