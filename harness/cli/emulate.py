"""The `emulate` command."""

import argparse

from harness.cli import common
from harness.emulate import command
from harness.emulate.monitor import UNLIMITED
from harness.report import terminal

_LISTED = 10


def _add_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=common.positive_number,
        default=10,
        metavar="N",
        help="skip a pytest test that takes over N billion steps (default: %(default)s)",
    )
    common.add_program(parser)


def _emulate(arguments: argparse.Namespace) -> int:
    outcome = command.run(common.program_of(arguments), min(UNLIMITED, int(arguments.budget * 1e9)))
    if outcome.faults and not outcome.status:
        lines = ["error: The command succeeded, but a kernel made a fault.", *outcome.faults[:_LISTED]]
        terminal.console(stderr=True).print(terminal.plain("\n".join(lines), "red"), soft_wrap=True)
    return outcome.status or (common.SOLUTION_FAILED if outcome.faults else common.OK)


EMULATE = common.Command(_add_flags, _emulate)
