"""The commands and their flags."""

import argparse
import math
import re
from pathlib import Path
from typing import Any, NoReturn, get_args

from harness import __version__
from harness.cli import commands, doctor
from harness.policy import Precision
from harness.problem import parse_value
from harness.userfile import UsageError, unknown

_COMMANDS = {
    "compile": "build a solution without running it; needs no GPU",
    "audit": "test a problem itself: whether passing it would mean anything",
    "list": "show the known problems, their cases and solutions, and the policies",
    "doctor": "show what this machine has, what it lacks, and how to get it",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), parse_value(value)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number of seconds")


def _precision(text: str) -> str:
    if text not in get_args(Precision):
        raise unknown("precision", text, get_args(Precision))
    return text


def _add_problem_flags(parser: _Parser) -> None:
    add = parser.add_argument
    add(
        "--problem",
        required=True,
        metavar="NAME|DIR|FILE.py",
        help="a known name, a folder, or a bare KernelBench file",
    )
    add(
        "--policy",
        default="strict",
        metavar="NAME|FILE",
        help="what to check and how to time (default: strict)",
    )
    add(
        "--device",
        default="auto",
        metavar="auto|cpu|cuda|cuda:N",
        help="default: the first GPU, else the CPU",
    )
    add("--case", metavar="NAME", help="use only this case of problem.yaml")
    add(
        "--set",
        action="append",
        default=[],
        type=_assignment,
        metavar="NAME=VALUE",
        help="change a top-level constant of the problem",
    )
    add("--precision", type=_precision, metavar="|".join(get_args(Precision)), help="default: the policy's")
    add(
        "--timeout",
        type=_seconds,
        metavar="SECONDS",
        help="the limit for each import, construction and call; builds don't count",
    )


def _add_judge_flags(parser: _Parser) -> None:
    _add_problem_flags(parser)
    add = parser.add_argument
    add("--solution", type=Path, metavar="FILE", help="default: every known solution of the problem")
    add("--seed", type=int, metavar="N", help="replay a run (default: a fresh seed, which is recorded)")
    add("--backward", action="store_true", help="check gradients too")
    add("--against", choices=["compile"], help="also time the reference under torch.compile")
    add("--author", metavar="NAME", help="default: the solution's folder under solutions/")
    add(
        "--out",
        type=Path,
        default=Path("results/local"),
        metavar="DIR",
        help="where results go (default: results/local)",
    )
    add("--version", action="version", version=f"kernel-harness {__version__}")


def _parser(command: str | None) -> _Parser:
    listing = "other commands:\n" + "\n".join(f"  {name:9} {text}" for name, text in _COMMANDS.items())
    parser = _Parser(
        description=_COMMANDS[command]
        if command
        else "Builds a solution, checks it against its problem's reference, and times both.",
        epilog=None if command else listing,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.prog += f" {command}" if command else ""
    parser.add_argument("--json", action="store_true", help="print JSON, one record a line, and nothing else")
    if command is None:
        _add_judge_flags(parser)
    elif command == "audit":
        _add_problem_flags(parser)
    elif command == "compile":
        parser.add_argument("file", type=Path, metavar="FILE")
        parser.add_argument(
            "--problem", metavar="NAME|DIR|FILE.py", help="needed where the constructor takes arguments"
        )
        parser.add_argument("--policy", default="strict", metavar="NAME|FILE", help="for its build settings")
    actions = {
        None: commands.judge,
        "compile": commands.compile_file,
        "audit": commands.audit,
        "list": commands.list_known,
        "doctor": doctor.doctor,
    }
    parser.set_defaults(command=actions[command])
    return parser


def parse(argv: list[str]) -> argparse.Namespace:
    command = argv[0] if argv and not argv[0].startswith("-") else None
    if command and command not in _COMMANDS:
        raise unknown("command", command, _COMMANDS)
    parser = _parser(command)
    words = argv[1:] if command else argv
    # Ahead of argparse, which would complain of a missing --problem rather than of its misspelling.
    for flag in (word.partition("=")[0] for word in words if re.match(r"--?[a-zA-Z][\w-]*(=|$)", word)):
        if flag not in parser.flags():
            raise unknown("flag", flag, parser.flags())
    return parser.parse_args(words)
