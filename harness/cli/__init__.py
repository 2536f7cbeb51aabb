"""The command line. Only the chosen command's module is imported, so `--help` and `list` never load torch."""

import argparse
import io
import os
import pkgutil
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

from harness.cli.common import BAD_USAGE, Command, exit_status
from harness.errors import UsageError, unknown_name
from harness.process.flocks import release_while_suspended
from harness.report import terminal
from harness.results.schema import EvaluationError

# Each command's description, and where in this package its `Command` is.
_DEFAULT = "Builds a solution, checks it against its problem's reference, and times both.", "judging:JUDGE"
_COMMANDS = {
    "compile": ("build a solution without running it; needs no GPU", "judging:COMPILE"),
    "profile": ("list each side's kernels, and say what bounds the solution", "judging:PROFILE"),
    "audit": ("test whether passing a problem would mean anything", "audit:AUDIT"),
    "batch": ("judge a folder or a JSON Lines file of solutions", "batch:BATCH"),
    "generate": ("ask a model's endpoint for solutions, and score them", "generate:GENERATE"),
    "gate": ("judge a repository's solutions, for CI", "gate:GATE"),
    "emulate": ("run any Python program with the emulator as its CUDA device", "emulate:EMULATE"),
    "capture": ("run a program, and write problems for its costliest modules", "capture:CAPTURE"),
    "new": ("start a problem from a working template", "new:NEW"),
    "leaderboard": ("rank authors from folders of results", "leaderboard:LEADERBOARD"),
    "compare": ("compare two authors, or two folders of results", "compare:COMPARE"),
    "tool": ("call an agent's tool, with JSON arguments on stdin and the reply on stdout", "agents:TOOL"),
    "mcp": ("offer the agent's tools over MCP, on stdin and stdout", "agents:MCP"),
    "serve": ("offer the agent's tools over HTTP", "agents:SERVE"),
    "list": ("show the known problems, their cases and solutions, and the policies", "listing:LIST"),
    "kit": ("prepare what fast builds need, or save or restore it", "kit:KIT"),
    "doctor": ("show what this machine has, what it lacks, and how to get it", "doctor:DOCTOR"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]


def _run(argv: list[str]) -> int:
    name = argv[0] if argv and not argv[0].startswith("-") else None
    if name and name not in _COMMANDS:
        raise unknown_name("command", name, _COMMANDS)
    description, location = _COMMANDS[name] if name else _DEFAULT
    command: Command = pkgutil.resolve_name(f"{__name__}.{location}")
    others = "other commands:\n" + "\n".join(f"  {each:12} {text}" for each, (text, _) in _COMMANDS.items())
    parser = _Parser(
        description=description,
        epilog=None if name else others,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.prog += f" {name}" if name else ""
    command.add_flags(parser)
    words = argv[1:] if name else argv
    # This comes before argparse, which would complain of a missing --problem rather than of its misspelling.
    own = words[: words.index("--")] if "--" in words else words
    for flag in (word.partition("=")[0] for word in own if re.match(r"--?[a-zA-Z][\w-]*(=|$)", word)):
        if flag not in parser.flags():
            raise unknown_name("flag", flag, parser.flags())
    return command.run(parser.parse_args(words))


def main(argv: Sequence[str] | None = None) -> int:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))
    release_while_suspended()
    for stream in (each for each in (sys.stdout, sys.stderr) if isinstance(each, io.TextIOWrapper)):
        stream.reconfigure(errors="backslashreplace")
    try:
        return _run(sys.argv[1:] if argv is None else list(argv))
    except (UsageError, EvaluationError) as error:
        terminal.console(stderr=True).print(terminal.plain(f"error: {error}", "red"), soft_wrap=True)
        return exit_status([error.status]) if isinstance(error, EvaluationError) else BAD_USAGE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
