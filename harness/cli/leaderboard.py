"""The `leaderboard` command."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Sequence
from pathlib import Path

from harness.cli import common
from harness.leaderboard.boards import Board, boards_from
from harness.report import boards as formats
from harness.report import terminal
from harness.results.codes import Code
from harness.results.schema import EvaluationError
from harness.results.storage import read_folders

_STDOUT = Path("-")


def _add_flags(parser: ArgumentParser) -> None:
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
    common.add_flags(parser, "json", help="print the boards as JSON, and nothing else")


def _as_html(boards: Sequence[Board]) -> str:
    from harness.report.page import as_html

    return as_html(boards)


def _leaderboard(arguments: Namespace) -> int:
    boards = boards_from(read_folders(arguments.folders, terminal.warn_of_corrupt_file))
    if not boards:
        places = ", ".join(map(str, arguments.folders))
        raise EvaluationError(
            "not_run", Code.NO_RESULTS, f"There is no verdict in {places}. Judge a solution first."
        )
    printed = formats.as_json(boards) if arguments.json else ""
    for name, render in {"html": _as_html, "markdown": formats.as_markdown, "csv": formats.as_csv}.items():
        if (target := getattr(arguments, name)) == _STDOUT:
            printed = printed or render(boards)
        elif target:
            common.write_output(target, render(boards).encode(), f"--{name}")
    if printed:
        sys.stdout.write(printed)
    else:
        formats.show(terminal.console(), boards)
    return common.OK


LEADERBOARD = common.Command(_add_flags, _leaderboard)
