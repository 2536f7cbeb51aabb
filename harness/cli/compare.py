"""The `compare` command."""

import itertools
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from harness.cli import common, views
from harness.errors import UsageError, unknown_name
from harness.leaderboard.boards import at_level, boards_from
from harness.leaderboard.comparison import compare
from harness.report import comparison, terminal
from harness.results.codes import Code
from harness.results.schema import JUDGED, EvaluationError, Result
from harness.results.storage import read_folders


def _add_flags(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("a", metavar="A", help="the earlier side: a folder or file of results, or an author")
    add("b", metavar="B", help="the later side")
    add(
        "--results",
        type=Path,
        action="append",
        metavar="DIR",
        help="where authors' results are (default: results)",
    )
    views.add_flags(parser)
    common.add_file_or_stdout(parser, "markdown")
    common.add_flags(parser, "json", help="print the comparison as JSON, and nothing else")


def _compare(arguments: Namespace) -> int:
    by_folders: dict[tuple[Path, ...], list[Result]] = {}

    def read(*folders: Path) -> list[Result]:
        if folders not in by_folders:
            by_folders[folders] = list(read_folders(folders, terminal.warn_of_corrupt_file))
        return by_folders[folders]

    def side(name: str) -> list[Result]:
        # A folder may have an author's name, so --results asks for the author.
        if Path(name).exists() and not arguments.results:
            return read(Path(name))
        if not (arguments.results or Path("results").exists()):
            raise UsageError(
                f"{name} does not exist. Name a folder of results, or an author with --results DIR."
            )
        everyone = read(*arguments.results or [Path("results")])
        if not (own := [each for each in everyone if each.author == name]):
            raise unknown_name("author or folder", name, {each.author or "" for each in everyone})
        return own

    names = arguments.a, arguments.b
    before, after = map(side, names)
    # Other authors' results have a say in which version of a problem counts.
    boards = at_level(boards_from(itertools.chain(*by_folders.values())), arguments.level)
    if not (rows := compare(boards, before, after, views.view_of(arguments))):
        raise EvaluationError(
            "not_run", Code.NO_RESULTS, "Neither side has a verdict. Judge a solution first."
        )
    report = names, rows, sum(each.status not in JUDGED for each in (*before, *after))
    if arguments.markdown not in (None, common.STDOUT):
        common.write_output(arguments.markdown, comparison.as_markdown(*report).encode(), "--markdown")
    if arguments.json or arguments.markdown == common.STDOUT:
        sys.stdout.write((comparison.as_json if arguments.json else comparison.as_markdown)(*report))
    else:
        comparison.show(terminal.console(), *report)
    return common.OK


COMPARE = common.Command(_add_flags, _compare)
