"""The `leaderboard` command."""

import gc
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from harness.cli import common, views
from harness.leaderboard.reading import read_leaderboard
from harness.report import boards as formats
from harness.report import terminal
from harness.report.page import as_html
from harness.report.page.evidence import Evidence
from harness.results.codes import Code
from harness.results.schema import EvaluationError


def _add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="*", type=Path, default=[Path("results")], metavar="DIR", help="default: results")
    add("--html", type=Path, metavar="FILE", help="write one self-contained page")
    views.add_flags(parser)
    for name in ("markdown", "csv"):
        common.add_file_or_stdout(parser, name)
    common.add_flags(parser, "json", help="print the boards as JSON, and nothing else")


def _leaderboard(arguments: Namespace) -> int:
    # Everything that is read stays in use, and collecting would walk all of it again and again.
    gc.disable()
    try:
        return _write(arguments)
    finally:
        gc.enable()


def _write(arguments: Namespace) -> int:
    evidence = Evidence()
    leaderboard = read_leaderboard(
        arguments.folders, terminal.warn_of_corrupt_file, evidence.add if arguments.html else None
    )
    if not leaderboard.boards:
        places, count = ", ".join(map(str, arguments.folders)), formats.omission_counts(leaderboard)
        message = f"There is no verdict in {places}. Judge a solution first. {count}"
        raise EvaluationError("not_run", Code.NO_RESULTS, message.strip())
    # The page has controls of its own.
    whole, leaderboard = leaderboard, leaderboard.chosen(views.view_of(arguments), arguments.level)
    printed = formats.as_json(leaderboard) if arguments.json else ""
    renderers: dict[str, Callable[[], bytes]] = {
        "html": lambda: as_html(whole, evidence),
        "markdown": lambda: formats.as_markdown(leaderboard).encode(),
        "csv": lambda: formats.as_csv(leaderboard).encode(),
    }
    for name, render in renderers.items():
        if (target := getattr(arguments, name)) == common.STDOUT:
            printed = printed or render().decode()
        elif target:
            common.write_output(target, render(), f"--{name}")
    if printed:
        sys.stdout.write(printed)
    else:
        formats.show(terminal.console(), leaderboard)
    return common.OK


LEADERBOARD = common.Command(_add_flags, _leaderboard)
