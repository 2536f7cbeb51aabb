"""The commands. Each is a function that adds its flags, and one that runs it."""

import argparse
import re
from typing import NoReturn

from harness.cli import agents, batch, doctor, gate, judging, leaderboard, listing, new
from harness.userfile import UsageError, unknown

_JUDGE = (
    "Builds a solution, checks it against its problem's reference, and times both.",
    judging.judge_flags,
    judging.judge,
)
_COMMANDS = {
    "compile": (
        "build a solution without running it; needs no GPU",
        judging.compile_flags,
        judging.compile_file,
    ),
    "profile": (
        "list each side's kernels, and say what bounds the solution",
        judging.profile_flags,
        judging.profile,
    ),
    "audit": (
        "test a problem itself: whether passing it would mean anything",
        judging.audit_flags,
        judging.audit,
    ),
    "batch": ("judge a folder or a JSON Lines file of solutions", batch.add_flags, batch.batch),
    "gate": ("judge a repository's solutions, for CI", gate.add_flags, gate.gate),
    "new": ("start a problem from a working template", new.add_flags, new.new),
    "leaderboard": ("rank authors from folders of results", leaderboard.add_flags, leaderboard.leaderboard),
    "tool": (
        "call an agent's tool: arguments as JSON on stdin, the reply on stdout",
        agents.tool_flags,
        agents.tool,
    ),
    "mcp": ("offer the agent's tools over MCP, on stdin and stdout", agents.host_flags, agents.mcp),
    "serve": ("offer the agent's tools over HTTP", agents.serve_flags, agents.serve),
    "list": (
        "show the known problems, their cases and solutions, and the policies",
        listing.add_flags,
        listing.list_known,
    ),
    "doctor": (
        "show what this machine has, what it lacks, and how to get it",
        doctor.add_flags,
        doctor.doctor,
    ),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")

    def flags(self) -> list[str]:
        return [flag for action in self._actions for flag in action.option_strings]


def _parser(command: str | None) -> _Parser:
    description, add_flags, run = _COMMANDS[command] if command else _JUDGE
    others = "other commands:\n" + "\n".join(f"  {name:12} {text}" for name, (text, *_) in _COMMANDS.items())
    parser = _Parser(
        description=description,
        epilog=None if command else others,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.prog += f" {command}" if command else ""
    add_flags(parser)
    parser.set_defaults(command=run)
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
