"""What the commands share: their flags, and their exit statuses."""

import argparse
import dataclasses
import math
import os
import tempfile
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, get_args

from harness import targets
from harness.errors import UsageError, unknown_name
from harness.report.repro import REPRO_HEADING
from harness.results.schema import SOLUTION_FAILURES
from harness.results.storage import write_atomically
from harness.spec import catalog
from harness.spec.formats import load_solution
from harness.spec.job import Options
from harness.spec.policy import Policy, Precision, check_variable
from harness.spec.problem import parse_value
from harness.spec.solution import Solution

OK, SOLUTION_FAILED, BAD_USAGE, NOT_JUDGED = range(4)
STDOUT = Path("-")


@dataclasses.dataclass(frozen=True)
class Command:
    add_flags: Callable[[argparse.ArgumentParser], None]
    # Returns the exit status.
    run: Callable[[argparse.Namespace], int]


def exit_status(statuses: Collection[str]) -> int:
    if any(status in SOLUTION_FAILURES for status in statuses):
        return SOLUTION_FAILED
    if "problem_error" in statuses:
        return BAD_USAGE
    if "harness_error" in statuses or not {"pass", "compiled"} & set(statuses):
        return NOT_JUDGED
    return OK


def _assignment(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not (equals and value):
        raise argparse.ArgumentTypeError(f"{text!r} is not NAME=VALUE")
    return name.strip(), parse_value(value)


def positive_number(text: str) -> float:
    try:
        if 0 < float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")


def positive_integer(text: str) -> int:
    if not (text.strip().isdecimal() and int(text)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def add_program(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("program", nargs=argparse.REMAINDER, metavar="-- COMMAND", help="the program to run")


def program_of(arguments: argparse.Namespace) -> list[str]:
    words: list[str] = arguments.program[arguments.program[:1] == ["--"] :]
    if not words:
        raise UsageError("There is no command. Put one after `--`, as in `-- python script.py`.")
    return words


def _variable(text: str) -> str:
    try:
        return check_variable(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _readable_path(text: str) -> str:
    if not os.path.exists(path := os.path.abspath(os.path.expanduser(text))):
        raise argparse.ArgumentTypeError(f"{text!r} does not exist")
    return path


def _script_path(text: str) -> Path:
    """Only an earlier script may be replaced, since a slip could name the solution."""
    path = Path(text)
    if path.is_file() and REPRO_HEADING.encode() not in path.read_bytes()[:200] and path.stat().st_size:
        raise argparse.ArgumentTypeError(f"{text!r} exists and is no script from --repro. Name a new file")
    return path


def _precision(text: str) -> str:
    if text not in get_args(Precision):
        raise unknown_name("precision", text, get_args(Precision))
    return text


_FLAGS: dict[str, dict[str, Any]] = {
    "problem": {
        "metavar": "NAME|DIR|FILE.py",
        "help": "a known name, a problem's folder, or a single file in KernelBench's format",
    },
    "problems": {"type": Path, "metavar": "DIR", "help": "a problem set's checkout, or a folder of problems"},
    "solution": {"type": Path, "metavar": "FILE", "help": "default: every known solution of the problem"},
    "policy": {
        "default": "strict",
        "metavar": "NAME|FILE",
        "help": "what to check and how to time (default: %(default)s)",
    },
    "device": {
        "default": "auto",
        "type": targets.check_name,
        "metavar": "|".join(targets.device_names()),
        "help": "default: a GPU, else the emulator for kernels and the CPU for the rest",
    },
    "case": {"metavar": "NAME", "help": "use only this case of problem.yaml, or time `all`"},
    "set": {
        "action": "append",
        "default": [],
        "type": _assignment,
        "metavar": "NAME=VALUE",
        "help": "change a top-level constant of the problem",
    },
    "parameter": {
        "action": "append",
        "default": [],
        "type": _assignment,
        "metavar": "NAME=VALUE",
        "help": "a further field of each request, such as top_p=0.9",
    },
    "precision": {
        "type": _precision,
        "metavar": "|".join(get_args(Precision)),
        "help": "default: the policy's",
    },
    "timeout": {
        "type": positive_number,
        "metavar": "SECONDS",
        "help": "the limit for each import, construction and call; builds don't count",
    },
    "env": {
        "action": "append",
        "default": [],
        "type": _variable,
        "metavar": "NAME[=VALUE]",
        "help": "pass an environment variable to the models and their builds",
    },
    "allow-read": {
        "action": "append",
        "default": [],
        "type": _readable_path,
        "metavar": "PATH",
        "help": "let the solution read a file or folder that is otherwise closed to it",
    },
    "seed": {"type": int, "metavar": "N", "help": "replay a run (default: a fresh seed, which is recorded)"},
    "backward": {"action": "store_true", "help": "also check gradients, and time the backward pass"},
    "against": {
        "action": "append",
        "default": [],
        "metavar": "compile|FILE.py",
        "help": "also time the reference under torch.compile, or another solution; can be repeated",
    },
    "sanitize": {"action": "store_true", "help": "also run the solution under compute-sanitizer"},
    "repro": {
        "type": _script_path,
        "metavar": "FILE.py",
        "help": "for a failure, write a script that shows it without the harness",
    },
    "keep-source": {"action": "store_true", "help": "store the solution's files in its result"},
    "author": {"metavar": "NAME", "help": "default: the solution's folder under solutions/"},
    "out": {
        "type": Path,
        "default": Path("results/local"),
        "metavar": "DIR",
        "help": "where results go (default: %(default)s)",
    },
    "ray": {"metavar": "ADDRESS", "help": "a Ray cluster to join, or `local` to start one"},
    "json": {"action": "store_true", "help": "print JSON, one record a line, and nothing else"},
}
# Every command that judges takes these.
JUDGING_FLAGS = "problems policy device precision timeout env allow-read"


def add_flags(parser: argparse.ArgumentParser, names: str, **changes: Any) -> None:
    for name in names.split():
        parser.add_argument(f"--{name}", **{**_FLAGS[name], **changes})


def add_file_or_stdout(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument(
        f"--{name}",
        type=Path,
        nargs="?",
        const=STDOUT,
        metavar="FILE",
        help="write it there, or else print it",
    )


def policy_of(arguments: argparse.Namespace) -> Policy:
    chosen = {name: value for name in ("precision", "timeout") if (value := vars(arguments).get(name))}
    policy = catalog.find_policy(arguments.policy)
    return dataclasses.replace(
        policy,
        environment=(*policy.environment, *arguments.env),
        readable_paths=(*policy.readable_paths, *arguments.allow_read),
        **chosen,
    )


def _baseline(name: str) -> Solution:
    if not (name.endswith(".py") or os.path.isfile(name)):
        raise UsageError(f"--against takes `compile` or a solution's .py file, and {name!r} is neither.")
    return load_solution(Path(name))


def options_of(arguments: argparse.Namespace) -> Options:
    given = vars(arguments)
    against = given.get("against", [])
    return Options(
        device=arguments.device,
        case=given.get("case"),
        constants=dict(arguments.set),
        seed=given.get("seed"),
        backward=given.get("backward", False),
        against_compile="compile" in against,
        against={name: _baseline(name) for name in against if name != "compile"},
        keep_source=given.get("keep_source", False),
        sanitize=given.get("sanitize", False),
    )


def batch_options_of(arguments: argparse.Namespace) -> Options:
    """Verdicts from a CPU must not be resumed as a GPU's, but any GPU's may stand for another's."""
    kind = arguments.device.partition(":")[0] if arguments.ray else targets.choose(arguments.device).type
    return dataclasses.replace(options_of(arguments), device=kind)


def check_writable(folder: Path, flag: str = "--out") -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UsageError(
            f"Can't write to {folder}: {error.strerror}. Choose another place with {flag}."
        ) from None


def write_output(path: Path, data: bytes, flag: str) -> None:
    try:
        # A device or a link is written through, not replaced.
        if path.is_symlink() or (path.exists() and not path.is_file()):
            path.write_bytes(data)
        else:
            write_atomically(path, data)
    except OSError as error:
        raise UsageError(f"Can't write {path}: {error.strerror}. Choose another place with {flag}.") from None
