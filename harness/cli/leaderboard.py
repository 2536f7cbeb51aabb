"""`leaderboard`."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from harness.cli import exits, flags, output
from harness.leaderboard.boards import Board, boards_from
from harness.records import read_folders
from harness.report import boards as formats
from harness.report import terminal
from harness.result import Stop

_STDOUT = Path("-")


def add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="*", type=Path, default=[Path("results")], metavar="DIR", help="default: results")
    add("--html", type=Path, metavar="FILE", help="write one self-contained page")
    for name in ("markdown", "csv"):
        add(
            f"--{name}",
            type=Path,
            nargs="?",
            const=_STDOUT,
            metavar="FILE",
            help="write it there, or else print it",
        )
    flags.add(parser, "json", help="print the boards as JSON, and nothing else")


def _as_html(boards: Sequence[Board]) -> str:
    from harness.report.page import as_html

    return as_html(boards)


def leaderboard(arguments: Namespace) -> int:
    boards = boards_from(read_folders(arguments.folders, output.name_damage))
    if not boards:
        places = ", ".join(map(str, arguments.folders))
        raise Stop("not_run", "no_results", f"There is no verdict in {places}. Judge a solution first.")
    printed = formats.as_json(boards) if arguments.json else ""
    for name, render in {"html": _as_html, "markdown": formats.as_markdown, "csv": formats.as_csv}.items():
        if (target := getattr(arguments, name)) == _STDOUT:
            printed = printed or render(boards)
        elif target:
            flags.write_output(target, render(boards).encode(), f"--{name}")
    if printed:
        sys.stdout.write(printed)
    else:
        formats.show(terminal.console(), boards)
    return exits.OK
