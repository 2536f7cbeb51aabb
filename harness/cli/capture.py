"""The `capture` command."""

import argparse
import os
import tempfile
from pathlib import Path

from harness.capture import command
from harness.capture.report import Request
from harness.cli import common
from harness.errors import UsageError
from harness.report import terminal
from harness.report.text import counted

_LISTED = 15


def _add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="problems go into DIR/problems")
    add(
        "--top",
        type=common.positive_integer,
        default=5,
        metavar="N",
        help="how many classes (default: %(default)s)",
    )
    add(
        "--module",
        action="append",
        default=[],
        metavar="CLASS",
        help="capture this class instead; can be repeated",
    )
    add(
        "--function",
        action="append",
        default=[],
        metavar="NAME",
        help="capture this function; can be repeated",
    )
    add("--keep-data", action="store_true", help="store the program's own inputs with each problem")
    common.add_program(parser)


def _capture(arguments: argparse.Namespace) -> int:
    program, out = common.program_of(arguments), terminal.console()
    problems = arguments.out.absolute() / "problems"
    place = next(filter(Path.exists, (problems, *problems.parents)))
    if not (place.is_dir() and os.access(place, os.W_OK)):
        raise UsageError(f"Can't write to {place}. Choose another place with --out.")
    functions = tuple(each.replace(":", ".") for each in arguments.function)
    with tempfile.TemporaryDirectory(prefix="capture-") as folder:
        try:
            costs = command.record(
                program, Request(folder, tuple(arguments.module), functions, arguments.keep_data)
            )
        except command.ProgramFailedError as error:
            terminal.console(stderr=True).print(terminal.plain(f"error: {error}", "red"))
            return error.status
        with terminal.progress("capture") as progress:
            outcomes = command.write_problems(costs, arguments.top, arguments.out, progress)
    whole = sum(each.seconds for each in costs) or 1
    shown = [
        each for number, each in enumerate(outcomes) if number < _LISTED or each.cost.is_named or each.written
    ]
    rows = [
        (
            each.cost.name,
            ", ".join([*each.written, *each.kept]),
            each.cost.calls,
            terminal.duration(each.cost.seconds * 1e3),
            f"{each.cost.seconds / whole:.1%}",
            f"{whole / rest:.2f}x" if (rest := whole - each.cost.seconds) > 0 else "any",
        )
        for each in shown
    ]
    out.print(terminal.table(("class", "problems", "calls", "own time", "share", "most gain"), rows, 2))
    for each in shown:
        if each.cost.obstacle:
            extent = "Some calls of {} weren't" if each.written or each.kept else "{} wasn't"
            out.print(
                terminal.plain(
                    f"{extent.format(each.cost.name)} captured: {each.cost.obstacle.rstrip('.')}.", "yellow"
                )
            )
        for name in each.kept:
            out.print(terminal.plain(f"{name} has been edited, so it was left as it is.", "yellow"))
    count = sum(len(each.written) for each in outcomes)
    out.print(terminal.plain(f"Wrote {counted(count, 'problem')} to {arguments.out / 'problems'}.", "bold"))
    return common.OK if any(each.written or each.kept for each in outcomes) else common.NOT_JUDGED


CAPTURE = common.Command(_add_flags, _capture)
